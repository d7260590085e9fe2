"""Score vibration packets from turbines, sent as MessagePack, for bearing wear."""

import msgspec
import numpy as np

FLOAT32_ARRAY = 7


class Packet(msgspec.Struct):
    turbine: int
    waveform: msgspec.msgpack.Ext


def wire(rng, count):
    encoder = msgspec.msgpack.Encoder()
    for number in range(count):
        samples = rng.standard_normal(128, dtype=np.float32)
        yield encoder.encode(Packet(number % 40, msgspec.msgpack.Ext(FLOAT32_ARRAY, samples.tobytes())))


def high_band_share(samples):
    power = np.abs(np.fft.rfft(samples)) ** 2
    return power[45:].sum() / power.sum()


def main():
    decoder = msgspec.msgpack.Decoder(Packet)
    wear = np.zeros(40)
    for message in wire(np.random.default_rng(0), 520_000):
        packet = decoder.decode(message)
        samples = np.frombuffer(packet.waveform.data, np.float32)
        wear[packet.turbine] += 0.01 * (high_band_share(samples) - wear[packet.turbine])
    print("most worn turbine:", wear.argmax())


if __name__ == "__main__":
    main()
