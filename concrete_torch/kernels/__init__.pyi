from .simd.launch import get_vector_bits as get_vector_bits
from .simd.launch import use_vector_bits as use_vector_bits
