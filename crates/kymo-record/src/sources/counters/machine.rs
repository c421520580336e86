//! The counters of the whole machine: CPU frequency and quota, network interfaces and RDMA ports.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use kymo_store::Counter;

use crate::news::News;
use crate::news::Subject;
use crate::sources::counters::Past;
use crate::sources::counters::deltas::Ledger;
use kymo_linux::cpu_quota::CpuQuota;
use kymo_linux::host;
use kymo_linux::proc;

/// Reading it can interrupt each CPU.
const FREQUENCY_PERIOD: Duration = Duration::from_secs(1);
/// These count words of four bytes.
const RDMA_DATA: [(&str, &str); 2] = [
    ("port_rcv_data", "rx_bytes"),
    ("port_xmit_data", "tx_bytes"),
];
/// Errors, and then congestion. Which of them a port has depends on its driver.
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

/// Each port's name and folder.
pub fn rdma_ports() -> Vec<(String, PathBuf)> {
    let class = host::sysfs().join("class/infiniband");
    let ports_of = |device: String| {
        let ports = class.join(&device).join("ports");
        proc::names_in(&ports)
            .into_iter()
            .map(move |it| (format!("{device}:{it}"), ports.join(it)))
    };
    proc::names_in(&class)
        .into_iter()
        .flat_map(ports_of)
        .collect()
}

/// CPUs with their frequencies in hertz: `cpus`, or all where there is no cpufreq driver.
fn frequencies(cpus: &[u32]) -> Vec<(u32, f64)> {
    let folder = host::sysfs().join("devices/system/cpu");
    let scaled = |cpu: &u32| {
        let path = folder.join(format!("cpu{cpu}/cpufreq/scaling_cur_freq"));
        Some((*cpu, proc::number::<f64>(path)? * 1e3))
    };
    let mut all = Vec::from_iter(cpus.iter().filter_map(scaled));
    if all.is_empty() {
        let info = proc::text("/proc/cpuinfo").unwrap_or_default();
        let each = |name: &'static str| {
            let values = info
                .lines()
                .filter_map(move |it| it.strip_prefix(name)?.split_once(':'));
            values.filter_map(|(_, it)| it.trim().parse::<f64>().ok())
        };
        all.extend(
            each("processor")
                .zip(each("cpu MHz"))
                .map(|it| (it.0 as u32, it.1 * 1e6)),
        );
    }
    all
}

/// The mean over the CPUs that the program may use, in hertz.
pub fn cpu_frequency() -> Option<f64> {
    let all = frequencies(&host::usable_cpus());
    let mean = all.iter().map(|it| it.1).sum::<f64>() / all.len() as f64;
    Some(mean.round()).filter(|it| it.is_finite())
}

pub struct Machine {
    ledger: Ledger,
    ports: Vec<(String, PathBuf)>,
    frequency_due: Instant,
    single_cpus: Vec<u32>,
    /// The quota on the program, once that is known.
    quota: Option<Option<CpuQuota>>,
}

impl Machine {
    pub fn new(single_cpus: Vec<u32>) -> Self {
        let ledger = Ledger::new(Subject::Host, Past::IsLeftOut);
        Self {
            ledger,
            ports: rdma_ports(),
            frequency_due: Instant::now(),
            single_cpus,
            quota: None,
        }
    }

    /// Hears of a process of the program. The first one's control group stands for all.
    pub fn watch(&mut self, pid: u32) {
        self.quota.get_or_insert_with(|| CpuQuota::of(pid));
    }

    pub fn read(&mut self, is_last: bool, news: &mut Vec<News>) {
        self.read_network(news);
        if let Some(throttled) = self.quota.iter().flatten().find_map(CpuQuota::throttled_ns) {
            let label = [Counter::CPU_QUOTA_THROTTLED, "ns", "process_sampling"];
            self.ledger.total(label, throttled, news);
        }
        for (port, folder) in &self.ports {
            let data =
                RDMA_DATA.map(|(file, name)| (Path::new("counters").join(file), name, "B", 4));
            let events = RDMA_EVENTS.map(|it| (it.into(), kymo_store::file_name(it), "", 1));
            for (file, name, unit, scale) in data.into_iter().chain(events) {
                let Some(sum) = proc::number::<u64>(folder.join(file)) else {
                    continue;
                };
                let label = [&format!("rdma {port} {name}"), unit, "process_sampling"];
                self.ledger
                    .shown_total(label, sum.saturating_mul(scale), news);
            }
        }
        if !is_last && Instant::now() >= self.frequency_due {
            self.frequency_due = Instant::now() + FREQUENCY_PERIOD;
            let label = ["cpu_frequency", "Hz", "cpu_frequency"];
            cpu_frequency()
                .into_iter()
                .for_each(|hertz| self.ledger.level(label, hertz, news));
            self.read_single_cpus(news);
        }
    }

    fn read_single_cpus(&mut self, news: &mut Vec<News>) {
        if self.single_cpus.is_empty() {
            return;
        }
        let all = frequencies(&self.single_cpus).into_iter();
        for (cpu, hertz) in all.filter(|it| self.single_cpus.contains(&it.0)) {
            let label = [&format!("cpu_frequency {cpu}"), "Hz", "cpu_frequency"];
            self.ledger.level(label, hertz.round(), news);
        }
    }

    fn read_network(&mut self, news: &mut Vec<News>) {
        let table = proc::text("/proc/net/dev").unwrap_or_default();
        for (interface, columns) in table.lines().filter_map(|line| line.rsplit_once(':')) {
            for (column, name) in [(0, "rx_bytes"), (8, "tx_bytes")] {
                let sum = columns
                    .split_whitespace()
                    .nth(column)
                    .and_then(|it| it.parse().ok());
                let label = [
                    &format!("network {} {name}", interface.trim()),
                    "B",
                    "process_sampling",
                ];
                sum.into_iter()
                    .for_each(|sum| self.ledger.total(label, sum, news));
            }
        }
    }
}
