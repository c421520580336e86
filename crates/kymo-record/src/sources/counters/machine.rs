//! Reads the counters of the whole machine: CPU frequency and quota, network interfaces and RDMA ports.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use kymo_linux::cpu_quota::CpuQuota;
use kymo_linux::{host, proc};
use kymo_store::{Counter, file_name};

use super::readings::{Baseline, ChangeFilter, CounterReading, Label, Subject};

/// The time between readings of the CPUs' frequencies, each of which can interrupt every CPU.
const FREQUENCY_PERIOD: Duration = Duration::from_secs(1);

/// The files of an RDMA port that count its traffic, each with the counter's name.
const RDMA_TRAFFIC: [(&str, &str); 2] = [
    ("counters/port_rcv_data", "rx_bytes"),
    ("counters/port_xmit_data", "tx_bytes"),
];
/// The unit in which those files count.
const RDMA_WORD_BYTES: u64 = 4;
/// The files that count errors, and then congestion. Which of them a port has depends on its driver.
const RDMA_EVENTS: [&str; 16] = [
    "counters/symbol_error",
    "counters/link_downed",
    "counters/link_error_recovery",
    "counters/port_rcv_errors",
    "counters/port_xmit_discards",
    "counters/local_link_integrity_errors",
    "counters/excessive_buffer_overrun_errors",
    "hw_counters/out_of_buffer",
    "hw_counters/out_of_sequence",
    "hw_counters/packet_seq_err",
    "hw_counters/local_ack_timeout_err",
    "hw_counters/rnr_nak_retry_err",
    "counters/port_xmit_wait",
    "hw_counters/np_cnp_sent",
    "hw_counters/rp_cnp_handled",
    "hw_counters/np_ecn_marked_roce_packets",
];
/// The columns of `/proc/net/dev` that count an interface's traffic, each with the counter's name.
const NETWORK_COLUMNS: [(usize, &str); 2] = [(0, "rx_bytes"), (8, "tx_bytes")];

/// One port of an InfiniBand or RoCE adapter.
pub struct RdmaPort {
    /// The adapter and the port's number, as in `mlx5_0:1`.
    pub name: String,
    folder: PathBuf,
}

/// The RDMA ports of this machine.
pub fn rdma_ports() -> Vec<RdmaPort> {
    let class = host::sysfs().join("class/infiniband");
    let mut all = Vec::new();
    for device in proc::names_in(&class) {
        let ports = class.join(&device).join("ports");
        for port in proc::names_in(&ports) {
            all.push(RdmaPort {
                name: format!("{device}:{port}"),
                folder: ports.join(port),
            });
        }
    }
    all
}

#[derive(Debug, PartialEq)]
struct CpuFrequency {
    cpu: u32,
    hertz: f64,
}

/// The frequencies of `cpus`, or of all CPUs where there is no cpufreq driver.
fn frequencies(cpus: &[u32]) -> Vec<CpuFrequency> {
    let folder = host::sysfs().join("devices/system/cpu");
    let mut all = Vec::new();
    for &cpu in cpus {
        if let Some(kilohertz) =
            proc::number::<f64>(folder.join(format!("cpu{cpu}/cpufreq/scaling_cur_freq")))
        {
            all.push(CpuFrequency {
                cpu,
                hertz: kilohertz * 1e3,
            });
        }
    }
    if all.is_empty() {
        return frequencies_in_cpuinfo(&proc::text("/proc/cpuinfo").unwrap_or_default());
    }
    all
}

fn frequencies_in_cpuinfo(text: &str) -> Vec<CpuFrequency> {
    let mut all = Vec::new();
    let mut cpu = None;
    for (key, value) in text.lines().filter_map(|line| line.split_once(':')) {
        if key.trim() == "processor" {
            cpu = value.trim().parse().ok();
        } else if key.trim() == "cpu MHz"
            && let Some(cpu) = cpu
            && let Ok(megahertz) = value.trim().parse::<f64>()
        {
            all.push(CpuFrequency {
                cpu,
                hertz: megahertz * 1e6,
            });
        }
    }
    all
}

/// The mean frequency of the CPUs that the program may use, in hertz.
pub fn cpu_frequency() -> Option<f64> {
    let all = frequencies(&host::usable_cpus());
    let sum: f64 = all.iter().map(|frequency| frequency.hertz).sum();
    (!all.is_empty()).then(|| (sum / all.len() as f64).round())
}

/// What is kept between two readings of the machine's counters.
pub(super) struct MachineCounters {
    filter: ChangeFilter,
    ports: Vec<RdmaPort>,
    frequency_due: Instant,
    /// The CPUs whose frequencies are wanted one by one.
    single_cpus: Vec<u32>,
    /// Whether the program's control group has been looked at.
    knows_quota: bool,
    quota: Option<CpuQuota>,
}

impl MachineCounters {
    pub fn new(single_cpus: Vec<u32>) -> Self {
        Self {
            filter: ChangeFilter::new(Subject::Host, Baseline::FirstReading),
            ports: rdma_ports(),
            frequency_due: Instant::now(),
            single_cpus,
            knows_quota: false,
            quota: None,
        }
    }

    /// Hears of a process of the program. The first one's control group stands for all.
    pub fn note_process(&mut self, pid: u32) {
        if !self.knows_quota {
            self.knows_quota = true;
            self.quota = CpuQuota::of(pid);
        }
    }

    /// Reads all counters. The last reading comes after the program's end, so it has no frequencies.
    pub fn read(&mut self, is_last: bool, readings: &mut Vec<CounterReading>) {
        self.read_network(readings);
        if let Some(throttled) = self.quota.as_ref().and_then(CpuQuota::throttled_ns) {
            self.filter.total_if_used(
                Label::new(Counter::CPU_QUOTA_THROTTLED, "ns"),
                throttled,
                readings,
            );
        }
        self.read_rdma(readings);
        if !is_last && Instant::now() >= self.frequency_due {
            self.frequency_due = Instant::now() + FREQUENCY_PERIOD;
            self.read_frequencies(readings);
        }
    }

    fn read_network(&mut self, readings: &mut Vec<CounterReading>) {
        let table = proc::text("/proc/net/dev").unwrap_or_default();
        for (interface, columns) in table.lines().filter_map(|line| line.rsplit_once(':')) {
            for (column, name) in NETWORK_COLUMNS {
                if let Some(Ok(sum)) = columns.split_whitespace().nth(column).map(str::parse) {
                    let name = format!("network {} {name}", interface.trim());
                    self.filter
                        .total_if_used(Label::new(&name, "B"), sum, readings);
                }
            }
        }
    }

    fn read_rdma(&mut self, readings: &mut Vec<CounterReading>) {
        for port in &self.ports {
            let mut read = |file: &str, name: &str, unit: &str, scale: u64| {
                if let Some(sum) = proc::number::<u64>(port.folder.join(file)) {
                    let name = format!("rdma {} {name}", port.name);
                    self.filter
                        .total(Label::new(&name, unit), sum.saturating_mul(scale), readings);
                }
            };
            for (file, name) in RDMA_TRAFFIC {
                read(file, name, "B", RDMA_WORD_BYTES);
            }
            for file in RDMA_EVENTS {
                read(file, file_name(file), "", 1);
            }
        }
    }

    fn read_frequencies(&mut self, readings: &mut Vec<CounterReading>) {
        let mut report = |name: &str, hertz| {
            self.filter.level(
                Label::new(name, "Hz").in_category("cpu_frequency"),
                hertz,
                readings,
            )
        };
        if let Some(hertz) = cpu_frequency() {
            report("cpu_frequency", hertz);
        }
        if self.single_cpus.is_empty() {
            return;
        }
        for CpuFrequency { cpu, hertz } in frequencies(&self.single_cpus) {
            if self.single_cpus.contains(&cpu) {
                report(&format!("cpu_frequency {cpu}"), hertz.round());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpu_without_a_frequency_does_not_get_the_next_ones() {
        let text = "processor\t: 0\nmodel\t: 85\n\nprocessor\t: 1\ncpu MHz\t\t: 2100.5\n";
        assert_eq!(
            frequencies_in_cpuinfo(text),
            [CpuFrequency {
                cpu: 1,
                hertz: 2100.5e6
            }]
        );
    }
}
