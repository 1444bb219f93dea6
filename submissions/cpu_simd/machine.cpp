// What Python asks for once, for both problems.
#include "lanes.h"
#include "rows.h"

extern "C" const RowOps* row_ops(const char* name) { return find_row_ops(name); }

extern "C" const char* instruction_set_of(const RowOps* ops) {
  for (const char* name : {"avx512", "avx2"}) {
    if (find_row_ops(name) == ops) return name;
  }
  return "portable";
}

extern "C" Lanes* start_lanes(const int* cores, int count, int own) { return new Lanes(cores, count, own); }
