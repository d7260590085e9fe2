import keras
import numpy as np


class DriftMonitor(keras.callbacks.Callback):
    def __init__(self, probe):
        super().__init__()
        self.probe = probe
        self.outputs = []
        self.drift = []

    def on_epoch_end(self, epoch, logs=None):
        self.outputs.append(self.model.predict_on_batch(self.probe))
        if len(self.outputs) > 1:
            self.drift.append(float(np.abs(self.outputs[-1] - self.outputs[-2]).mean()))
            print(f"epoch {epoch + 1}: loss {logs['loss']:.4f} drift {self.drift[-1]:.5f}")

    def on_train_end(self, logs=None):
        np.save("denoised.npy", self.outputs[-1])
        print(f"median drift {np.median(self.drift):.5f}")


def spectra(n):
    axis = np.linspace(0, 1, 512)
    clean = np.exp(-((axis - np.random.rand(n, 1)) ** 2) / 0.005).astype("float32")
    return clean + np.random.normal(0, 0.2, clean.shape).astype("float32"), clean


def main():
    noisy, clean = spectra(768)
    model = keras.Sequential([keras.Input((512,)), keras.layers.Dense(64, activation="relu"), keras.layers.Dense(512)])
    model.compile(optimizer="adam", loss="mse")
    model.fit(noisy, clean, epochs=60, batch_size=64, verbose=0, callbacks=[DriftMonitor(spectra(1500)[0])])


if __name__ == "__main__":
    main()
