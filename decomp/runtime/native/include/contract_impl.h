/* The definitions behind contract.h.
 *
 *   contract_nest.h     puts the loops in order, and turns ranges of them into offsets and windows
 *   contract_plan.h     chooses a strategy and cuts the work into jobs
 *   contract_typed.h    the rest, compiled once for each element type
 *
 * Private names start with `pdc_`, or `pdw_` in contract_winograd.h. */
#ifndef PD_CONTRACT_IMPL_H
#define PD_CONTRACT_IMPL_H

#include "contract.h"
#include "contract_machine.h"
#include "contract_nest.h"
#include "contract_plan.h"

#define PDC_HAS_WINOGRAD (PDC_REAL_BYTES == 4 && !PDC_IS_PAIR)

#define PDC_IS_PAIR 0
#define pdc_real float
#define PDC_REAL_BYTES 4
#define PDC_TYPED(name) name##_f32
#include "contract_typed.h"
#undef pdc_real
#undef PDC_REAL_BYTES
#undef PDC_TYPED

#define pdc_real double
#define PDC_REAL_BYTES 8
#define PDC_TYPED(name) name##_f64
#include "contract_typed.h"
#undef pdc_real
#undef PDC_REAL_BYTES
#undef PDC_TYPED
#undef PDC_IS_PAIR

#if defined(PD_BF16_PAIRS) && defined(__AVX512BF16__)
#define PDC_IS_PAIR 1
#define pdc_real float
#define PDC_REAL_BYTES 4
#define PDC_TYPED(name) name##_pairs
#include "contract_typed.h"
#endif

#endif
