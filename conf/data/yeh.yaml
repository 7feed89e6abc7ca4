# I-C. Yeh's 1,030 tests, which ship with the package. data.path replaces them.
source: null
