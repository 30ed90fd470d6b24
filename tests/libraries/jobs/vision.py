"""GluonCV: its model families on small images, with its own targets, losses and transforms."""

import gluoncv
import mxnet as mx
import numpy as np
from common import family, gradient_norms, job, life_of, mean_square, reloaded, sample, train
from gluoncv.data.transforms import presets
from gluoncv.model_zoo import get_model
from gluoncv.model_zoo.center_net.deconv_resnet import BilinearUpSample
from gluoncv.model_zoo.center_net.target_generator import CenterNetTargetGenerator
from gluoncv.model_zoo.ssd.target import SSDTargetGenerator
from gluoncv.model_zoo.yolo.yolo_target import YOLOV3PrefetchTargetGenerator
from mxnet import nd

BOXES = np.array([[8, 10, 60, 70, 3], [40, 30, 110, 100, 7]], "float32")
CLASSIFIERS = {
    "cifar_resnet20_v1": 32,
    "resnet18_v1b": 64,
    "se_resnet18_v1": 64,
    "mobilenetv3_small": 64,
    "resnest14": 64,
    "squeezenet1.1": 224,
}


def model(name, **options):
    BilinearUpSample._init_weight = mx.init.Uniform._init_weight  # it draws at random too
    net = get_model(name, **options)
    net.initialize()
    # The two libraries would drop other elements.
    net.apply(lambda block: isinstance(block, mx.gluon.nn.Dropout) and setattr(block, "_rate", 0))
    return net


def in_training_mode(name, x):
    """The outputs of a model of its own, since BatchNorm's statistics move here, and in MXNet only in backward."""
    with mx.autograd.train_mode():
        return model(name, pretrained_base=False)(x)


def images(size, count=2):
    return nd.array(sample(count, 3, size, size))


def photo():
    return nd.array(127 + 120 * sample(128, 128, 3)).astype("uint8")


@family({name: name for name in CLASSIFIERS})
def classify(name):
    net, x = model(name), images(CLASSIFIERS[name], 4)
    loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()
    return life_of(net, [x], lambda: 0.01 * loss(net(x), nd.arange(4)).mean())


def detector_life(net, x, loss):
    """The scores of an untrained detector are nearly equal, so its boxes come in no reliable order."""

    def summary(detections):
        return [*[np.array(y.shape) for y in detections], detections[1][:, :5]]

    results = {
        "first": summary(net(x)),
        "gradient norms": gradient_norms(net, loss),
        "eager": train(net, loss, 1, 1e-11),
    }
    net.hybridize()
    results["hybridized"] = train(net, loss, 1, 1e-11)
    net.hybridize()  # MXNet keeps the graph for training until then
    return results | {"last": summary(net(x)), "reloaded": summary(reloaded(net, x))}


@job
def ssd():
    net, x = model("ssd_300_mobilenet0.25_voc", pretrained_base=False), images(300)
    anchors = in_training_mode("ssd_300_mobilenet0.25_voc", x)[2]
    boxes = nd.array(BOXES[None])
    make_targets = SSDTargetGenerator(negative_mining_ratio=-1)
    classes, offsets, _ = (
        y.tile((2,) + (1,) * (y.ndim - 1)) for y in make_targets(anchors, None, boxes[:, :, :4], boxes[:, :, 4:])
    )
    multibox = gluoncv.loss.SSDMultiBoxLoss()
    transformed = presets.ssd.SSDDefaultTrainTransform(300, 300, anchors)(photo(), BOXES)
    results = {"targets": [classes, offsets], "transformed": [np.array(y.shape) for y in transformed]}
    return results | detector_life(net, x, lambda: multibox(*net(x)[:2], classes, offsets)[0][0].sum())


@job
def yolo():
    net, x = model("yolo3_mobilenet0.25_voc", pretrained_base=False), images(128)
    _, anchors, offsets, features, *_ = in_training_mode("yolo3_mobilenet0.25_voc", x[:1])
    boxes = nd.array(BOXES[None])
    make_targets = YOLOV3PrefetchTargetGenerator(20)
    targets = make_targets(x[:1], features, anchors, offsets, boxes[:, :, :4], boxes[:, :, 4:], None)
    batch = [nd.concat(y, y, dim=0) for y in (boxes[:, :, :4], *targets)]
    other = model("yolo3_mobilenet0.25_voc", pretrained_base=False)  # which it runs in training mode
    transformed = presets.yolo.YOLO3DefaultTrainTransform(128, 128, other)(photo(), BOXES)
    results = {"targets": targets, "transformed": np.array(transformed[0].shape)}
    return results | detector_life(net, x, lambda: nd.add_n(*net(x, *batch)).sum())


@job
def faster_rcnn():
    zoo = gluoncv.model_zoo
    base = zoo.resnet18_v1b(use_global_stats=True)
    features, top = mx.gluon.nn.HybridSequential(), mx.gluon.nn.HybridSequential()
    features.add(*[getattr(base, name) for name in ("conv1", "bn1", "relu", "maxpool", "layer1", "layer2", "layer3")])
    top.add(base.layer4)
    counts = {
        f"rpn_{mode}_{when}_nms": count for mode in ("train", "test") for when, count in (("pre", 60), ("post", 12))
    }
    net = zoo.FasterRCNN(
        features,
        top,
        list("abcdefgh"),
        scales=(2, 4),
        rpn_channel=16,
        roi_size=(4, 4),
        num_sample=8,
        post_nms=10,
        **counts,
    )
    net.initialize()
    x, boxes = images(128, 1), nd.array(BOXES[None])

    def loss():
        """Its sampler draws regions at random, so only the proposal network's part can be compared."""
        outputs = net(x, boxes[:, :, :4], boxes[:, :, 4:])
        scores, labels = outputs[0], outputs[8]
        head = mx.gluon.loss.SoftmaxCrossEntropyLoss()(scores, labels, labels.expand_dims(-1) >= 0)
        return mean_square(outputs[5:7]) + 0 * head.sum()

    return detector_life(net, x, loss)


@job
def center_net():
    net, x = model("center_net_resnet18_v1b_voc", pretrained_base=False), images(128)
    make_targets = CenterNetTargetGenerator(20, 32, 32)
    heat, sizes, mask, _, _ = (nd.stack(y, y) for y in make_targets(BOXES[:, :4] / 4, BOXES[:, 4]))
    focal, absolute = gluoncv.loss.HeatmapFocalLoss(from_logits=True), gluoncv.loss.MaskedL1Loss()

    def loss():
        outputs = net(x)
        return focal(outputs[0], heat) + absolute(outputs[1], sizes, mask)

    return detector_life(net, x, loss)


@job
def deformable_center_net():
    net = model("center_net_resnet18_v1b_dcnv2_voc", pretrained_base=False)
    x = images(64)
    with mx.autograd.train_mode():  # MXNet has no gradient for it on the CPU
        return {"eager": net(x), "hybridized": net.hybridize() or net(x)}


@family({"fcn": "FCN", "pspnet": "PSPNet", "deeplab": "DeepLabV3"})
def segment(kind):
    net = getattr(gluoncv.model_zoo, kind)(4, "resnet50", pretrained_base=False, crop_size=48, base_size=48)
    net.initialize()
    net.apply(lambda block: isinstance(block, mx.gluon.nn.Dropout) and setattr(block, "_rate", 0))
    x, labels = images(48, 4), nd.array(np.arange(4 * 48 * 48).reshape(4, 48, 48) % 5 - 1)
    loss, metric = gluoncv.loss.MixSoftmaxCrossEntropyLoss(aux=True), gluoncv.utils.metrics.SegmentationMetric(4)
    metric.update(labels, net(x)[0])
    return {"metric": np.array(metric.get())} | life_of(net, [x], lambda: loss(*net(x), labels).mean(), 1e-8)


@job
def pose():
    net, x = model("simple_pose_resnet18_v1b", pretrained_base=False), images(64)
    target, weights = nd.array(sample(2, 17, 16, 16)), nd.array(sample(2, 17, 1, 1) > 0)
    joints = gluoncv.data.transforms.pose.get_max_pred(target)
    return {"joints": joints} | life_of(net, [x], lambda: mx.gluon.loss.L2Loss()(net(x), target, weights).mean(), 1e-4)
