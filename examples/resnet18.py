"""ResNet-18 from dualcast's layers, with weights that were trained on ImageNet in PyTorch.

    python examples/resnet18.py                 # downloads the weights: needs huggingface_hub
    python examples/resnet18.py --weights model.safetensors
    python examples/resnet18.py --compare       # also runs the network in PyTorch

The weights are timm/resnet18.a1_in1k (Wightman, Touvron and Jégou, "ResNet strikes back", 2021;
Apache-2.0). The network is that of He, Zhang, Ren and Sun (2016).
"""

import argparse
import sys

import numpy as np

import dualcast as dc
import dualcast_layers as nn

REPOSITORY = "timm/resnet18.a1_in1k"
TOLERANCE = 1e-3


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Identity()
        if stride > 1:
            self.downsample = nn.Sequential(
                nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
            )

    def forward(self, x):
        y = nn.relu(self.bn1(self.conv1(x)))
        return nn.relu(self.bn2(self.conv2(y)) + self.downsample(x))


def resnet18(classes=1000):
    """The names of the layers are the keys of the file."""

    def stage(inputs, outputs, stride):
        return nn.Sequential(Block(inputs, outputs, stride), Block(outputs, outputs, 1))

    return nn.Sequential(
        {
            "conv1": nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False),
            "bn1": nn.BatchNorm2d(64),
            "relu": nn.ReLU(),
            "maxpool": nn.MaxPool2d(3, stride=2, padding=1),
            "layer1": stage(64, 64, 1),
            "layer2": stage(64, 128, 2),
            "layer3": stage(128, 256, 2),
            "layer4": stage(256, 512, 2),
            "avgpool": nn.AdaptiveAvgPool2d(1),
            "flatten": nn.Flatten(),
            "fc": nn.Linear(512, classes),
        }
    )


def downloaded_weights():
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        sys.exit("pip install huggingface_hub, or give a file with --weights")
    return hf_hub_download(REPOSITORY, "model.safetensors")


def predict(weights, images):
    return dc.load(weights, into=resnet18()).eval()(images)


def training_step(weights, images, labels):
    """The gradient of the loss, and the state with its new running statistics."""
    model = dc.load(weights, into=resnet18().to(dtype=images.dtype))
    grads = dc.grad(lambda m: nn.cross_entropy(m(images), labels))(model)
    return grads, model.state_dict()


def differences_from_pytorch(weights, images, labels):
    import resnet18_torch

    def largest(ours, theirs):
        return np.max([np.max(np.abs(ours[key] - theirs[key])) for key in ours | theirs])

    logits = predict(weights, images) - resnet18_torch.predict(weights, images)
    # In float32, rounding puts a few of the millions of ReLU inputs on the other side of zero.
    # That alone moves a gradient by more than the tolerance, PyTorch's own too.
    batch = images.astype(np.float64), labels
    ours, theirs = training_step(weights, *batch), resnet18_torch.training_step(weights, *batch)
    return {
        "logits (float32)": np.max(np.abs(logits)),
        "gradient (float64)": largest(ours[0], theirs[0]),
        "running statistics (float64)": largest(ours[1], theirs[1]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--weights", help=f"a safetensors file; by default that of {REPOSITORY}")
    parser.add_argument("--compare", action="store_true", help="check the results with PyTorch")
    parser.add_argument("--size", type=int, default=224, help="the images' height and width")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    weights = options.weights or downloaded_weights()
    rng = np.random.default_rng(options.seed)
    images = rng.normal(size=(2, 3, options.size, options.size)).astype(np.float32)
    labels = rng.integers(1000, size=2)
    print(f"top classes of two random images: {np.argmax(predict(weights, images), 1).tolist()}")
    grads, _ = training_step(weights, images, labels)
    print(f"gradient norm in training: {np.linalg.norm(dc.destructure(grads)[0]):.2f}")
    if options.compare:
        differences = differences_from_pytorch(weights, images, labels)
        for name, difference in differences.items():
            print(f"largest difference from PyTorch in the {name}: {difference:.1e}")
        if not all(difference <= TOLERANCE for difference in differences.values()):
            sys.exit(f"that is more than {TOLERANCE}")


if __name__ == "__main__":
    main()
