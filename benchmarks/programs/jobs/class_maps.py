"""Draws a Grad-CAM heat map of a ResNet-50 on each photo of a folder, as grad-cam's usage example does for one."""

from pathlib import Path

import numpy as np
import timm
from PIL import Image
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.image import preprocess_image, show_cam_on_image

model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
target_layers = [model.layer4[-1]]
Path("out").mkdir()
total = 0

with GradCAM(model=model, target_layers=target_layers) as cam:
    for path in sorted(Path("data/photos/train/a").iterdir())[:20]:
        rgb_img = np.float32(Image.open(path)) / 255
        input_tensor = preprocess_image(rgb_img, mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
        grayscale_cam = cam(input_tensor=input_tensor, targets=None)[0, :]
        Image.fromarray(show_cam_on_image(rgb_img, grayscale_cam, use_rgb=True)).save(f"out/{path.name}")
        total += grayscale_cam.mean()
print("heat", total)
