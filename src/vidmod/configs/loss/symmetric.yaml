_target_: vidmod.training.frame_classifier.losses.SymmetricCrossEntropy
alpha: 0.1
beta: 1.0
