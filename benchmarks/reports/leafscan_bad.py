import keras
import tensorflow as tf

IMAGES = 12_000


def load(index):
    label = index % 4
    image = tf.random.stateless_uniform((64, 64, 3), seed=[index, 0])
    return image + 0.1 * tf.cast(label, tf.float32), label


dataset = tf.data.Dataset.range(IMAGES).map(load)
dataset = dataset.cache()
dataset = dataset.shuffle(128).batch(16).repeat().prefetch(2)

model = keras.Sequential(
    [
        keras.Input((64, 64, 3)),
        keras.layers.Conv2D(16, 3, strides=2, activation="relu"),
        keras.layers.MaxPooling2D(),
        keras.layers.Conv2D(64, 3, activation="relu"),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(4),
    ]
)
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
model.fit(dataset, epochs=1, steps_per_epoch=480, shuffle=False)
