"""Use a file from `uavbench export --nms` without uavbench: python run_onnx.py MODEL.onnx IMAGE"""

import json
import sys

import cv2
import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
about = json.loads(session.get_modelmeta().custom_metadata_map["uavbench"])
image = cv2.imread(sys.argv[2])[..., ::-1]  # the network takes RGB

size, wanted = np.array(image.shape[1::-1]), np.array(session.get_inputs()[0].shape[:1:-1])  # width, height
resized = wanted if about["resize"] == "stretch" else np.rint(size * min(wanted / size)).astype(int).clip(1)
left, top = (wanted - resized) // 2
padded = np.full((wanted[1], wanted[0], 3), 114, np.float32)
padded[top : top + resized[1], left : left + resized[0]] = cv2.resize(image, resized)

boxes, scores, labels = session.run(None, {"images": padded.transpose(2, 0, 1)[None] / 255})
corners = ((boxes[0].reshape(-1, 2, 2) - (left, top)) * size / resized).clip(0, size).reshape(-1, 4)
for box, score, label in zip(corners, scores[0], labels[0], strict=True):
    if score > 0:  # the rows that are not needed score 0
        print(json.dumps({"name": about["classes"][label], "score": float(score), "xyxy": box.tolist()}))
