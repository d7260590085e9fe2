import numpy as np
import supervision as sv

rng = np.random.default_rng(0)
SPOTS = np.array([(x, y) for x in range(40, 1880, 60) for y in range(40, 1000, 120)], dtype=float)


def detect():
    corners = SPOTS[rng.choice(len(SPOTS), 40, replace=False)] + rng.normal(0, 1, (40, 2))
    return sv.Detections(
        xyxy=np.hstack([corners, corners + np.array([40, 90])]),
        confidence=rng.uniform(0.6, 0.99, 40),
        class_id=np.zeros(40, dtype=int),
    )


tracker = sv.ByteTrack(lost_track_buffer=2, frame_rate=30)
busiest = 0
for frame in range(900):
    people = tracker.update_with_detections(detect())
    busiest = max(busiest, len(people))
    if frame % 50 == 0:
        print(f"frame {frame}: {len(people)} people in view, at most {busiest}")
