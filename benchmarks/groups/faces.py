"""The effect of examples/faces.py on 720p, from a NumPy frame to a NumPy frame."""

import sys
from pathlib import Path

import cv2
import numpy as np

import xlk
from benchmarks import runtimes

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
import faces
import video
import wheel_models
from faces import ANCHORS, CROP, FEATURES, GREEN, LABELS, MOST, OUTLINE, SIDE


class WithOpenCV:
    """The same steps, but that it steadies no points, as the scenes stand still. It knows on the
    host where a face is, so it pastes only that part."""

    def __init__(self, runtime):
        self.small, self.crop = (np.full((1, n, n, 3), -1, np.float32) for n in (SIDE, CROP))
        detector, mesh = (wheel_models.fetch(name) for name in faces.MODELS)
        self.detector = runtime(detector, {"input": self.small})
        self.mesh = runtime(mesh, {"input_1": self.crop})

    def __call__(self, frame, out):
        np.copyto(out, frame)
        scale = frame.shape[1] / SIDE
        small = cv2.resize(frame, (SIDE, round(frame.shape[0] / scale)))
        top = (SIDE - len(small)) // 2
        self.small[0, top : top + len(small)] = small / np.float32(127.5) - 1
        results = self.detector()
        logits = results["classificators"][0, :, 0]
        numbers, anchors = results["regressors"][0, logits > 0], ANCHORS[logits > 0]
        centres = (numbers[:, :2] + anchors + [0.5, 0.5 - top]) * scale - 0.5
        sizes = numbers[:, 2:4] * scale
        boxes = np.hstack([centres - sizes / 2, sizes])
        best = cv2.dnn.NMSBoxes(boxes, logits[logits > 0], 0, 0.3)[:MOST]
        best = sorted(best, key=lambda i: centres[i, 0])
        for i in best:
            dx, dy = numbers[i, 6:8] - numbers[i, 4:6]
            angle, zoom = np.degrees(np.arctan2(dy, dx)), CROP / 1.5 / sizes[i, 0]
            matrix = cv2.getRotationMatrix2D(centres[i].tolist(), float(angle), float(zoom))
            matrix[:, 2] += CROP / 2 - centres[i]
            self.smooth(out, matrix)
        for label, i in zip(LABELS, best, strict=False):
            x, y, width, height = np.rint(boxes[i]).astype(int).tolist()
            cv2.rectangle(out, (x, y), (x + width, y + height), GREEN, 2, cv2.LINE_AA)
            cv2.putText(
                out, label, (x, y - 6), cv2.FONT_HERSHEY_SIMPLEX, 0.6, GREEN, 1, cv2.LINE_AA
            )
        return out

    def smooth(self, frame, matrix):
        crop = cv2.warpAffine(frame, matrix, (CROP, CROP), borderMode=cv2.BORDER_REPLICATE)
        np.multiply(crop, np.float32(1 / 255), out=self.crop[0])
        points = self.mesh()["conv2d_21"].reshape(-1, 3)[:, :2]
        skin, fine = np.zeros((CROP, CROP), np.uint8), np.rint(points * 16).astype(np.int32)
        cv2.fillPoly(skin, [fine[OUTLINE]], 255, cv2.LINE_AA, 4)
        cv2.fillPoly(skin, fine[FEATURES], 0, cv2.LINE_AA, 4)
        skin = cv2.GaussianBlur(skin, (0, 0), 2)
        smooth = cv2.bilateralFilter(crop, 9, faces.Settings.smoothing, 4)
        back = cv2.invertAffineTransform(matrix)
        x, y, width, height = cv2.boundingRect(cv2.transform(points[None, OUTLINE], back))
        x, y = max(x - 8, 0), max(y - 8, 0)
        part = frame[y : y + height + 16, x : x + width + 16]
        back[:, 2] -= x, y
        smooth, skin = (cv2.warpAffine(each, back, part.shape[1::-1]) for each in (smooth, skin))
        alpha = skin * np.float32(1 / 255)
        part[...] = cv2.blendLinear(smooth, part, alpha, 1 - alpha)


def scene(count):
    """That many copies of the sample clip's talking head, side by side."""
    head = next(video.Reader(video.sample_clip("carphone_pristine")).frames("rgb24", quiet=True))
    frame = np.full((720, 1280, 3), 120, np.uint8)
    for number in range(count):
        frame[100:564, 320 * number :][:, :320] = cv2.resize(head[10:126, 50:130], (320, 464))
    return frame


def run(bench):
    effect = faces.load(faces.Settings())
    rivals = {name: WithOpenCV(runtime) for name, runtime in runtimes.READERS[".tflite"].items()}
    for count in (0, 1, 4):
        frame, out = scene(count), np.empty((720, 1280, 3), np.uint8)

        def ours(frame=frame, out=out):
            return effect(xlk.asarray(frame)).numpy(out)

        if bench.wants(name := f"faces: {count} in a 720p frame"):
            assert effect.choose(*effect.look(frame)[:3], 0.5)[1].item() == count
            peers = {
                f"OpenCV with {key}": lambda rival=rival, frame=frame, out=out: rival(frame, out)
                for key, rival in rivals.items()
            }
            result = ours().astype(int)
            for peer in peers.values():  # the lines and the letters are not drawn alike
                assert np.mean(np.abs(peer() - result) > 4) < 0.005 * count + 1e-9
            bench.race(name, ours, peers, target=2 if count else 1)
