/* The fixed part of the native backend, built once into the library that runs every program. */
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif

#include "pool.h"
#include "contract_impl.h"
#include "numpy_call.h"
