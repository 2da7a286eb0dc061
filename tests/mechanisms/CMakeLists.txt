# What happens inside each model's rings. A case whose name begins with "defect" shows that a known
# defect of the real driver is absent.

add_library(ring_support STATIC rings.c)
target_link_libraries(ring_support PUBLIC test_support extension)
