import atexit
import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np

rng = np.random.default_rng(0)


class Document:
    def __init__(self, page_count):
        self.folder = Path(tempfile.mkdtemp())
        self.pages = [rng.integers(0, 256, (700, 500), dtype=np.uint8) for _ in range(page_count)]
        atexit.register(self.cleanup)

    def count_blocks(self):
        blocks = 0
        for number, page in enumerate(self.pages):
            ink = (cv2.GaussianBlur(cv2.medianBlur(page, 7), (21, 21), 0) < 112).astype(np.uint8)
            blocks += cv2.connectedComponents(ink)[0] - 1
            cv2.imwrite(str(self.folder / f"{number}.png"), ink[::4, ::4] * 255)
        return blocks

    def cleanup(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        atexit.unregister(self.cleanup)


for job in range(110):
    document = Document(page_count=3)
    print(f"job {job}: {document.count_blocks()} blocks")
    document.cleanup()
