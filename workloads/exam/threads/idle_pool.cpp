// Healthy: the main thread anneals a tour, and now and then hands a log line to a pool of six
// threads, which are otherwise asleep.
#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <iostream>
#include <mutex>
#include <queue>
#include <random>
#include <string>
#include <thread>
#include <vector>

struct Log {
    std::mutex mutex;
    std::condition_variable changed;
    std::queue<std::string> lines;
    bool is_closed = false;
};

struct City {
    double x, y;
};

void write_lines(Log &log) {
    std::unique_lock lock(log.mutex);
    while (true) {
        log.changed.wait(lock, [&] { return log.is_closed || !log.lines.empty(); });
        if (log.lines.empty()) return;
        std::cout << log.lines.front() << std::endl;
        log.lines.pop();
    }
}

double tour_length(const std::vector<City> &tour) {
    double length = 0;
    for (size_t index = 1; index < tour.size(); index++) {
        length += std::hypot(tour[index].x - tour[index - 1].x, tour[index].y - tour[index - 1].y);
    }
    return length;
}

double anneal(std::vector<City> &tour, std::mt19937 &random, double tolerance) {
    double length = tour_length(tour);
    for (int trial = 0; trial < 30000; trial++) {
        City &first = tour[random() % tour.size()], &second = tour[random() % tour.size()];
        std::swap(first, second);
        double new_length = tour_length(tour);
        if (new_length < length + tolerance) length = new_length;
        else std::swap(first, second);
    }
    return length;
}

int main() {
    Log log;
    std::vector<std::thread> pool;
    for (int index = 0; index < 6; index++) pool.emplace_back(write_lines, std::ref(log));

    std::mt19937 random;
    std::vector<City> tour(300);
    for (City &city : tour) city = {double(random() % 1000), double(random() % 1000)};
    for (int round = 1; round <= 30; round++) {
        double length = anneal(tour, random, 100.0 / round);
        std::lock_guard lock(log.mutex);
        log.lines.push("length " + std::to_string(length));
        log.changed.notify_one();
    }
    {
        std::lock_guard lock(log.mutex);
        log.is_closed = true;
    }
    log.changed.notify_all();
    for (auto &thread : pool) thread.join();
}
