"""Cut a kernel that shows a fault of Triton's down to a test that can be filed."""
