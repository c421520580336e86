// Two tellers check payments, and post them to one ledger.
//
// Fault: `post_payment` signs the receipt while it holds the ledger's mutex. With `repaired`, it
// unlocks first.
#include <cstdint>
#include <iostream>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

constexpr int payments_per_teller = 2000;

struct Ledger {
    std::mutex mutex;
    std::vector<long> balances = std::vector<long>(64);
};

// Stretches a key, as password hashes and signatures do.
uint64_t digest(uint64_t key, int rounds) {
    for (int round = 0; round < rounds; round++) key = (key ^ (key >> 29)) * 0xbf58476d1ce4e5b9 + round;
    return key;
}

uint64_t check_payment(int payment) {
    return digest(payment, 20000);
}

uint64_t sign_receipt(uint64_t token, long balance) {
    return digest(token + balance, 200000 + token % 50000);
}

uint64_t post_payment(Ledger &ledger, uint64_t token, bool unlocks_early) {
    std::unique_lock lock(ledger.mutex);
    long balance = ledger.balances[token % ledger.balances.size()] += 10;
    if (unlocks_early) lock.unlock();
    return sign_receipt(token, balance);
}

void teller(Ledger &ledger, uint64_t &receipts, bool is_repaired) {
    for (int payment = 0; payment < payments_per_teller; payment++) {
        receipts ^= post_payment(ledger, check_payment(payment), is_repaired);
    }
}

int main(int argc, char **argv) {
    bool is_repaired = argc > 1 && std::string(argv[1]) == "repaired";
    Ledger ledger;
    uint64_t first_receipts = 0, second_receipts = 0;
    std::thread first(teller, std::ref(ledger), std::ref(first_receipts), is_repaired);
    std::thread second(teller, std::ref(ledger), std::ref(second_receipts), is_repaired);
    first.join();
    second.join();
    std::cout << (first_receipts ^ second_receipts) << '\n';
}
