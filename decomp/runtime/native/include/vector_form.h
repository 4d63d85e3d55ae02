/* The vectors of `PD_LANES` lanes, whose names start with `PD_FORM`. Included once for each form. */

#define PD_TYPE(scalar) PD_JOIN(PD_FORM, scalar)
#define PD_DECLARE(scalar) typedef scalar PD_TYPE(scalar) __attribute__((vector_size(sizeof(scalar) * PD_LANES)))

PD_DECLARE(i8);
PD_DECLARE(u8);
PD_DECLARE(u16);
PD_DECLARE(i32);
PD_DECLARE(u32);
PD_DECLARE(f32);

#define PD_SCALAR i8
#define PD_BITS 8
#include "vector_type.h"

#define PD_SCALAR u8
#define PD_BITS 8
#include "vector_type.h"

#define PD_SCALAR u16
#define PD_BITS 16
#include "vector_type.h"

#define PD_SCALAR i32
#define PD_BITS 32
#define PD_INTEGER i32
#include "vector_type.h"

#if defined(__AVX2__) && PD_LANES == 8
#define PD_GREATER __builtin_ia32_maxps256
#elif PD_LANES == 16 && defined(__clang__)
#define PD_GREATER(a, b) __builtin_ia32_maxps512(a, b, PD_CURRENT_ROUNDING)
#elif PD_LANES == 16
#define PD_GREATER(a, b) __builtin_ia32_maxps512_mask(a, b, a, -1, PD_CURRENT_ROUNDING)
#endif
#define PD_SCALAR f32
#define PD_BITS 32
#define PD_INTEGER i32
#include "vector_type.h"

#ifdef PD_HAS_64_BITS
PD_DECLARE(i64);
PD_DECLARE(u64);
PD_DECLARE(f64);

#define PD_SCALAR i64
#define PD_BITS 64
#define PD_INTEGER i64
#include "vector_type.h"

#define PD_SCALAR f64
#define PD_BITS 64
#define PD_INTEGER i64
#include "vector_type.h"
#endif

#undef PD_TYPE
#undef PD_DECLARE
