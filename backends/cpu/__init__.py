"""The default target: vector code for this processor, written as LLVM."""
