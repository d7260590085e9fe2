import random
from concurrent.futures import ThreadPoolExecutor, as_completed

from PIL import Image, ImageDraw, ImageFilter, ImageStat

SIZE = 448


def render(index):
    image = Image.new("RGB", (SIZE, SIZE), "gray")
    draw = ImageDraw.Draw(image)
    for _ in range(40):
        x, y, r = random.randrange(SIZE), random.randrange(SIZE), random.randint(5, 60)
        draw.ellipse((x - r, y - r, x + r, y + r), fill=tuple(random.choices(range(256), k=3)))
    return image.filter(ImageFilter.GaussianBlur(0.5 + index % 4))


def sharpness(image):
    return ImageStat.Stat(image.convert("L").filter(ImageFilter.FIND_EDGES)).stddev[0]


class Loader:
    def __init__(self, pool, batch_size):
        self.pool = pool
        self.batch_size = batch_size
        self.jobs = {}

    def batch(self, number):
        start = number * self.batch_size
        futures = {self.pool.submit(render, i): i for i in range(start, start + self.batch_size)}
        self.jobs.update(futures)
        for future in as_completed(futures):
            yield self.jobs[future], future.result()


def main():
    scores = {}
    with ThreadPoolExecutor(2) as pool:
        loader = Loader(pool, batch_size=6)
        for number in range(70):
            for index, image in loader.batch(number):
                scores[index] = sharpness(image)
            if number % 10 == 9:
                print(f"{len(scores)} images, mean sharpness {sum(scores.values()) / len(scores):.2f}")
    with open("sharpness.csv", "w") as f:
        f.writelines(f"{index},{value:.3f}\n" for index, value in sorted(scores.items()))


if __name__ == "__main__":
    main()
