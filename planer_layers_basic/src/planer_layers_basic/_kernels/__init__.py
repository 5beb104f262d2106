"""The fast float32 code for NumPy. `runtime` runs kernels, and `ops` and `conv` hold them.

Images are channels-last here, and sizes count values unless they say bytes. The words are:

kernel     One algorithm, set up for one input shape. It divides its work into tasks.
band       A block of an array that is small enough to stay in a core's cache.
task       A few NumPy calls that one thread makes, most often to fill one band of the result.
stage      Tasks that may run in any order. They all end before the next stage begins.
tape       What a task makes its NumPy calls through, so that they can be recorded and replayed.
step       A cheap operation after a convolution, such as an activation, done to each band in place.
scratch    Memory that lasts for one task. Each thread has its own.
schedule   Kernels that run one after the other, without a return to the caller in between.
arena      The memory in which a schedule keeps everything that passes between stages.
"""
