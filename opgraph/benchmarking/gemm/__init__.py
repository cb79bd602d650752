"""What `opgraph gemm` measures: the speed and the error of one matrix product."""
