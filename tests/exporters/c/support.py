"""The compilers and flags that plain C has to satisfy."""

import shutil

CORTEX_M4 = ("arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16")
COMPILERS = [compiler for compiler in (("gcc",), ("clang",), CORTEX_M4) if shutil.which(compiler[0])]
STRICT = ("-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-Wdouble-promotion", "-Wvla", "-Wshadow")
