"""Tag each argument with the model that tags.toml exported. rpdask only turns the words into indices and values."""

import json
import sys

import numpy as np
import onnxruntime

import rpdask

session = onnxruntime.InferenceSession("tags.onnx")
tags = np.array(json.loads(session.get_modelmeta().custom_metadata_map["classes"]))
features = rpdask.encode(rpdask.load("tags.model"), [{"body": text} for text in sys.argv[1:]])

for row in features:
    inputs = {"indices": row.indices[None].astype(np.int64), "values": row.data[None].astype(np.float32)}
    (has_tag,), (probabilities,) = session.run(None, inputs)
    print(json.dumps({tags[place]: round(float(probabilities[place]), 3) for place in np.flatnonzero(has_tag)}))
