// Stands in for rocThrust's header, as far as torch's own headers need it to parse.
#pragma once

#include <complex>

namespace thrust {

using namespace std;

template <class T>
struct complex : std::complex<T> {
  using std::complex<T>::complex;
  complex(const std::complex<T>& value) : std::complex<T>(value) {}
};

}  // namespace thrust
