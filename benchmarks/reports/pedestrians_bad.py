"""Count people crossing a camera view by matching appearance descriptors."""

import numpy as np
from scipy.optimize import linear_sum_assignment


class Track:
    def __init__(self, descriptor, frame):
        self.descriptors = [descriptor]
        self.last_seen = frame


class Tracker:
    def __init__(self):
        self.active = []
        self.finished = []
        self.count = 0

    def update(self, detections, frame):
        unmatched = set(range(len(detections)))
        if self.active:
            similarity = np.stack([track.descriptors[-1] for track in self.active]) @ detections.T
            for row, column in zip(*linear_sum_assignment(similarity, maximize=True)):
                if similarity[row, column] > 0.6:
                    self.active[row].descriptors.append(detections[column].copy())
                    self.active[row].last_seen = frame
                    unmatched.discard(column)
        for column in unmatched:
            self.active.append(Track(detections[column].copy(), frame))
            self.count += 1
        self.finished.extend(track for track in self.active if frame - track.last_seen > 5)
        self.active = [track for track in self.active if frame - track.last_seen <= 5]


def main():
    rng = np.random.default_rng(0)
    people = rng.normal(size=(8, 64))
    tracker = Tracker()
    for frame in range(260000):
        if frame % 4 == 0:
            people[rng.integers(8)] = rng.normal(size=64)
        seen = (people + 0.2 * rng.normal(size=people.shape)).astype(np.float32)
        tracker.update(seen / np.linalg.norm(seen, axis=1, keepdims=True), frame)
    print("people counted:", tracker.count)


if __name__ == "__main__":
    main()
