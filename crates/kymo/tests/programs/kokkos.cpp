// Kokkos's kernels, regions, sections, allocations and copies.
#include <Kokkos_Core.hpp>
#include <Kokkos_Profiling_ProfileSection.hpp>
#include <cstdio>

int main(int argc, char **argv) {
    Kokkos::ScopeGuard guard(argc, argv);
    Kokkos::View<double *> a("a", 100), b("b", 100);
    Kokkos::Profiling::ProfilingSection section("section");
    double sum = 0;
    for (int step = 0; step < 4; step++) {
        Kokkos::Profiling::pushRegion("step");
        Kokkos::parallel_for("fill", 100, KOKKOS_LAMBDA(int i) { a(i) = i; });
        section.start();
        Kokkos::parallel_reduce("sum", 100, KOKKOS_LAMBDA(int i, double &part) { part += a(i); }, sum);
        Kokkos::Profiling::popRegion();
        section.stop();
    }
    Kokkos::parallel_scan("prefix", 100, KOKKOS_LAMBDA(int i, double &part, bool) { part += a(i); });
    Kokkos::deep_copy(b, a);
    Kokkos::Profiling::markEvent("copied");
    std::printf("%g %g\n", sum, b(7));
}
