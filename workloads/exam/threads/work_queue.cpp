// Healthy: two threads take integrals of very different sizes from a queue. They share a mutex,
// but hold it only to take a job and to add its result.
#include <cmath>
#include <iostream>
#include <mutex>
#include <optional>
#include <random>
#include <thread>
#include <vector>

struct Jobs {
    std::mutex mutex;
    std::vector<int> interval_counts;
    double total = 0;
};

std::optional<int> take_job(Jobs &jobs) {
    std::lock_guard lock(jobs.mutex);
    if (jobs.interval_counts.empty()) return std::nullopt;
    int intervals = jobs.interval_counts.back();
    jobs.interval_counts.pop_back();
    return intervals;
}

double integrate(int intervals) {
    double sum = 0;
    for (int index = 0; index < intervals; index++) {
        double x = (index + 0.5) / intervals;
        sum += std::sin(x) * std::exp(-x);
    }
    return sum / intervals;
}

void work(Jobs &jobs) {
    while (auto intervals = take_job(jobs)) {
        double area = integrate(*intervals);
        std::lock_guard lock(jobs.mutex);
        jobs.total += area;
    }
}

int main() {
    Jobs jobs;
    std::mt19937 random;
    for (int job = 0; job < 10000; job++) jobs.interval_counts.push_back(1000 << random() % 8);
    std::thread second(work, std::ref(jobs));
    work(jobs);
    second.join();
    std::cout << jobs.total << '\n';
}
