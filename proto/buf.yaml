version: v2
lint:
  use: [STANDARD, COMMENT_RPC]
  ignore_only:
    # buf would have D_TYPE_F32, and DTYPE_F32 is released.
    ENUM_VALUE_PREFIX: [ugtune/v1/kernel.proto]
breaking:
  use: [FILE]
