// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Preloaded from UCX's directory, it makes that UCX seem to be of a series that is yet to come.
extern "C" void ucp_get_version(unsigned *major, unsigned *minor, unsigned *release) {
    *major = 1;
    *minor = 99;
    *release = 0;
}
