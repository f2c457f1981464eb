steps:
  - {_target_: albumentations.RandomResizedCrop, size: ["${input_size}", "${input_size}"], area_for_downscale: image}
  - {_target_: albumentations.HorizontalFlip, p: 0.5}
