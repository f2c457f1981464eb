steps:
  - {_target_: albumentations.Resize, height: "${input_size}", width: "${input_size}", area_for_downscale: image}
  - {_target_: albumentations.HorizontalFlip, p: 0.5}
  - {_target_: albumentations.VerticalFlip, p: 0.2}
  - {_target_: albumentations.CropAndPad, percent: [-0.1, 0.1], p: 1}
  - _target_: albumentations.OneOf
    p: 1
    transforms:
      - {_target_: albumentations.GaussianBlur, sigma_limit: [0.01, 0.5]}
      - {_target_: albumentations.Blur, blur_limit: [3, 7]} # 2-7, but the library takes odd sizes
      - {_target_: albumentations.MedianBlur, blur_limit: [3, 11]}
  - {_target_: albumentations.ColorJitter, contrast: [0.5, 2.0], brightness: 0, saturation: 0, hue: 0, p: 1}
  - {_target_: albumentations.GaussNoise, std_range: [0, 0.05], p: 1} # 12.75 of 255
  - {_target_: albumentations.MultiplicativeNoise, multiplier: [0.5, 1.5], p: 1}
  - {_target_: albumentations.RandomBrightnessContrast, brightness_limit: 0.039, contrast_limit: 0, p: 1} # 10 of 255
  - _target_: albumentations.OneOf
    p: 1
    transforms:
      # The library takes one rate, so three rates approximate the range of 1-10%.
      - {_target_: albumentations.PixelDropout, dropout_prob: 0.01, p: 0.2}
      - {_target_: albumentations.PixelDropout, dropout_prob: 0.055, p: 0.2}
      - {_target_: albumentations.PixelDropout, dropout_prob: 0.1, p: 0.2}
      - {_target_: albumentations.CoarseDropout, num_holes_range: [3, 15], hole_height_range: [0.1, 0.1], hole_width_range: [0.1, 0.1], p: 0.6}
  - {_target_: albumentations.Sharpen, alpha: [0, 1], lightness: [0.75, 1.5], p: 1}
  - {_target_: albumentations.Emboss, alpha: [0, 1], p: 1}
  - {_target_: albumentations.ColorJitter, saturation: [0, 1], brightness: 0, contrast: 0, hue: 0, p: 1} # desaturation
  - _target_: albumentations.OneOf
    p: 1
    transforms:
      - {_target_: albumentations.Sharpen, alpha: [0, 0.7], lightness: [0, 0]} # lightness 0 gives edge detection
      - {_target_: albumentations.Emboss, alpha: [0, 0.7], strength: [1, 1]} # directed edge detection
  - {_target_: albumentations.Affine, scale: [0.8, 1.2], p: 0.7}
  - {_target_: albumentations.Affine, translate_percent: [-0.2, 0.2], p: 0.7}
  - {_target_: albumentations.Affine, rotate: [-45, 45], p: 0.7}
  - {_target_: albumentations.Affine, shear: [-16, 16], p: 0.7}
