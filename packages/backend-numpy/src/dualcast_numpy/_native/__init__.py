"""Row programs as native vector code: LLVM IR, its compilation, and its launch."""
