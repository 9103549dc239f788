import torch

from amhr.detectors.trainable.blueprint import Blueprint
from amhr.detectors.trainable.catalogue import blank

NAME = "yolov3-darknet53"


def yolo(classes, size):
    return blank(Blueprint(architecture=NAME, classes=("a",) * classes, size=size, mean=(0,) * 3, std=(1,) * 3))


def test_it_has_the_parameters_of_the_published_network():
    assert sum(each.numel() for each in yolo(80, 416).parameters()) == 61_949_149


def test_the_outputs_that_minimise_the_loss_decode_to_the_labels():
    model, image = yolo(3, 200), torch.zeros(3, 300, 500)
    boxes = torch.tensor([[20.0, 30, 60, 90], [300, 100, 450, 220], [10, 5, 400, 290], [470, 270, 500, 300]])
    target = {"boxes": boxes, "labels": torch.tensor([2, 1, 3, 3])}
    side = model.prepare(image).shape[-1]
    outputs = [torch.zeros(1, 24, side // stride, side // stride, requires_grad=True) for stride in (32, 16, 8)]
    model.trunk = lambda _: outputs
    optimiser = torch.optim.Adam(outputs, 0.1)
    for _ in range(120):
        optimiser.zero_grad()
        model([image], [target])["loss"].backward()
        optimiser.step()
    (found,) = model([image])
    sure = found["scores"] > 0.6
    order = found["boxes"][sure][:, 0].argsort()
    assert found["labels"][sure][order].tolist() == [3, 2, 1, 3]
    torch.testing.assert_close(found["boxes"][sure][order], boxes[[2, 0, 1, 3]], atol=3, rtol=0)
