# Concatenated average and max pooling, then two layers with batch norm and dropout.
kind: concat
width: 512 # not published
dropout: [0.25, 0.5] # not published
