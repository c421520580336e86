//! Writes rocprofv3's CSV tables, as `PID_NAME.csv`, with its columns and its ways of writing
//! numbers.

use std::cmp::Reverse;
use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use kymo_analysis::Statistics;
use kymo_store::{Device, DeviceId, Dispatch, Nanos, Packet, PcSample, Run, Work};

use super::spool::{Key, Spool};
use super::{Domain, Layout, Record, Sampled, Totals, agent, waves};

/// This constant and the next ones are the columns of each table, separated by spaces.
const KERNELS: &str = "Kind Agent_Id Queue_Id Stream_Id Thread_Id Dispatch_Id Kernel_Id Kernel_Name \
    Correlation_Id Start_Timestamp End_Timestamp LDS_Block_Size Scratch_Size VGPR_Count \
    Accum_VGPR_Count SGPR_Count Workgroup_Size_X Workgroup_Size_Y Workgroup_Size_Z Grid_Size_X \
    Grid_Size_Y Grid_Size_Z";
const CALLS: &str =
    "Domain Function Process_Id Thread_Id Correlation_Id Start_Timestamp End_Timestamp";
const COPIES: &str = "Kind Direction Stream_Id Source_Agent_Id Destination_Agent_Id Correlation_Id \
    Start_Timestamp End_Timestamp";
const ALLOCATIONS: &str = "Kind Operation Agent_Id Allocation_Size Address Correlation_Id \
    Start_Timestamp End_Timestamp";
const SCRATCH: &str = "Kind Operation Agent_Id Queue_Id Thread_Id Alloc_Flags Start_Timestamp End_Timestamp Allocation_Size";
const COUNTS: &str = "Correlation_Id Dispatch_Id Agent_Id Queue_Id Process_Id Thread_Id Grid_Size Kernel_Id \
    Kernel_Name Workgroup_Size LDS_Block_Size Scratch_Size VGPR_Count Accum_VGPR_Count SGPR_Count \
    Counter_Name Counter_Value Start_Timestamp End_Timestamp";
const SAMPLES: &str =
    "Sample_Timestamp Exec_Mask Dispatch_Id Instruction Instruction_Comment Correlation_Id";
const ISSUES: &str = " Wave_Issued_Instruction Instruction_Type Stall_Reason Wave_Count";
const SAMPLE_TOTALS: &str = "Valid_Samples Invalid_Samples Dropped_Samples";
const STATISTICS: &str = "Name Calls TotalDurationNs AverageNs Percentage MinNs MaxNs StdDev";
const AGENTS: &str = "Node_Id Logical_Node_Id Agent_Type Cpu_Cores_Count Simd_Count Cpu_Core_Id_Base Simd_Id_Base \
    Max_Waves_Per_Simd Lds_Size_In_Kb Gds_Size_In_Kb Num_Gws Wave_Front_Size Num_Xcc Cu_Count \
    Array_Count Num_Shader_Banks Simd_Arrays_Per_Engine Cu_Per_Simd_Array Simd_Per_Cu \
    Max_Slots_Scratch_Cu Gfx_Target_Version Vendor_Id Device_Id Location_Id Domain \
    Drm_Render_Minor Num_Sdma_Engines Num_Sdma_Xgmi_Engines Num_Sdma_Queues_Per_Engine \
    Num_Cp_Queues Max_Engine_Clk_Ccompute Max_Engine_Clk_Fcompute Sdma_Fw_Version Fw_Version \
    Capability Cu_Per_Engine Max_Waves_Per_Cu Family_Id Workgroup_Max_Size Grid_Max_Size \
    Local_Mem_Size Hive_Id Gpu_Id Workgroup_Max_Dim_X Workgroup_Max_Dim_Y Workgroup_Max_Dim_Z \
    Grid_Max_Dim_X Grid_Max_Dim_Y Grid_Max_Dim_Z Name Vendor_Name Product_Name Model_Name";
/// How many columns of [`AGENTS`] lie between the type and the names. They describe AMD's hardware.
const AGENT_NUMBERS: usize = 46;

/// What a table calls the CPUs and GPUs.
#[derive(Clone, Copy)]
pub enum AgentIndex {
    /// `Agent N`, by `Logical_Node_Id`.
    Relative,
    /// `Agent N`, by `Node_Id`.
    Absolute,
    /// `CPU 0` and `GPU N`.
    TypeRelative,
}

/// A GPU's `Node_Id`. One that its driver has not numbered keeps its logical number.
fn node((logical, device): (u32, &Device)) -> u64 {
    device
        .properties
        .get(Device::NODE)
        .copied()
        .filter(|id| *id > 0)
        .unwrap_or(logical.into())
}

/// The layout of the CSV tables.
pub struct Csv {
    spool: Spool,
    index: AgentIndex,
    /// The `Node_Id` of each of the run's devices.
    nodes: Vec<u64>,
}

/// A text as a quoted cell, guarded so that a spreadsheet will not run it as a formula.
pub struct Text<'a>(pub &'a str);

impl Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let text = crate::writer::one_line(self.0);
        let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) {
            "'"
        } else {
            ""
        };
        write!(out, "\"{guard}{}\"", text.replace('"', "\"\""))
    }
}

/// Writes a number as C's `%e` does, with a sign and at least two digits in the exponent.
fn scientific(value: f64, decimals: usize) -> String {
    let text = format!("{value:.decimals$e}");
    let (digits, power) = text.split_once('e').unwrap_or((&text, "0"));
    format!("{digits}e{:+03}", power.parse().unwrap_or(0))
}

fn real(value: f64) -> String {
    if value > 0.01 {
        format!("{value:.6}")
    } else {
        scientific(value, 8)
    }
}

fn percentage(value: f64) -> String {
    match value {
        1.0.. => format!("{value:.2}"),
        _ if value > 0.01 => format!("{value:.4}"),
        _ => scientific(value, 3),
    }
}

impl Csv {
    pub fn new(folder: &Path) -> Self {
        Self {
            spool: Spool::new(folder.into()),
            index: AgentIndex::Relative,
            nodes: Vec::new(),
        }
    }

    /// Chooses what the tables call the CPUs and GPUs.
    pub fn naming(self, index: AgentIndex, run: &Run) -> Self {
        Self {
            index,
            nodes: (1..).zip(&run.devices).map(node).collect(),
            ..self
        }
    }

    /// The quoted name of a GPU, or of the CPU if `device` is `None`.
    fn label(&self, device: Option<DeviceId>) -> String {
        match (self.index, device) {
            (AgentIndex::TypeRelative, Some(id)) => format!("\"GPU {id}\""),
            (AgentIndex::TypeRelative, None) => "\"CPU 0\"".into(),
            (AgentIndex::Absolute, Some(id)) => format!("\"Agent {}\"", self.nodes[id.index()]),
            _ => format!("\"Agent {}\"", agent(device)),
        }
    }

    fn heading(&mut self, key: Key, columns: &str) {
        self.spool
            .add(key, format_args!("\"{}\"", columns.replace(' ', "\",\"")));
    }

    /// Writes a table of statistics, with the largest total first.
    fn statistics(&mut self, key: Key, mut rows: Vec<(&str, &Statistics)>) {
        self.heading(key, STATISTICS);
        rows.sort_by_key(|(name, row)| (Reverse(row.total), *name));
        let all = rows
            .iter()
            .map(|(_, row)| row.total as f64)
            .sum::<f64>()
            .max(1.0);
        for (name, row) in rows {
            let Statistics {
                calls,
                total,
                min,
                max,
                ..
            } = row;
            let mean = real(row.mean());
            let share = percentage(100.0 * *total as f64 / all);
            let spread = real(row.variance().sqrt());
            self.spool.add(
                key,
                format_args!(
                    "{},{calls},{total},{mean},{share},{min},{max},{spread}",
                    Text(name)
                ),
            );
        }
    }

    /// Writes the table of a host's CPU and GPUs.
    fn agents(&mut self, key: Key, host: usize, run: &Run) {
        self.heading(key, AGENTS);
        let unknown = "0,".repeat(AGENT_NUMBERS);
        self.spool.add(
            key,
            format_args!(r#"0,0,"CPU",{unknown}"CPU","CPU","CPU","""#),
        );
        for (id, device) in (1..).zip(&run.devices) {
            if device.host != host {
                continue;
            }
            let Device {
                name,
                vendor,
                architecture,
                properties,
                ..
            } = device;
            let node = node((id, device));
            let columns = AGENTS.split(' ').skip(3).take(AGENT_NUMBERS);
            let known = String::from_iter(columns.map(|column| {
                format!("{},", properties.get(&column.to_lowercase()).unwrap_or(&0))
            }));
            let architecture = Text(if architecture.is_empty() {
                name
            } else {
                architecture
            });
            let (name, vendor) = (Text(name), Text(vendor));
            self.spool.add(
                key,
                format_args!(r#"{node},{id},"GPU",{known}{architecture},{vendor},{name},{name}"#),
            );
        }
    }

    /// Writes the row of a kernel, and one for each of its hardware counters.
    fn dispatch(&mut self, key: Key, record: &Record, dispatch: Dispatch) {
        let &Record {
            name,
            operation,
            pid,
            tid,
            correlation,
            event,
            ..
        } = record;
        let agent = self.label(Some(dispatch.device));
        let (queue, stream) = (dispatch.queue(), dispatch.stream);
        let id = record.dispatch_id(&dispatch);
        let kernel = operation + 1;
        let name = Text(name);
        let Packet {
            scalar_registers,
            accumulation_registers,
            ..
        } = dispatch.packet.unwrap_or_default();
        let shared = u64::from(dispatch.static_shared_bytes).next_multiple_of(512);
        let resources = format_args!(
            "{shared},{},{},{accumulation_registers},{scalar_registers}",
            dispatch.local_bytes_per_thread, dispatch.registers
        );
        let times = format_args!("{},{}", event.start.0, event.end.0);
        let [x, y, z] = dispatch.block;
        let [wide, high, deep] = dispatch.grid_threads();
        let ids = format_args!("{agent},{queue},{stream},{tid},{id},{kernel}");
        let sizes = format_args!("{x},{y},{z},{wide},{high},{deep}");
        self.spool.add(
            key,
            format_args!(
                "\"KERNEL_DISPATCH\",{ids},{name},{correlation},{times},{resources},{sizes}"
            ),
        );
        let key = (pid, "counter", "_collection.csv");
        if record.has_first_counts {
            self.heading(key, COUNTS);
        }
        let [grid, block] = [dispatch.grid_threads(), dispatch.block.map(u64::from)]
            .map(|sizes| sizes.into_iter().fold(1, u64::saturating_mul));
        for &(_, counter, value) in record.counts {
            let counter = Text(counter);
            let value = if value >= 1.0 {
                real(value)
            } else {
                scientific(value, 8)
            };
            let ids = format_args!("{correlation},{id},{agent},{queue},{pid},{tid}");
            let launch = format_args!("{grid},{kernel},{name},{block},{resources}");
            self.spool.add(
                key,
                format_args!("{ids},{launch},{counter},{value},{times}"),
            );
        }
    }
}

impl Layout for Csv {
    fn spool(&mut self) -> &mut Spool {
        &mut self.spool
    }

    fn sample(&mut self, sampled: &Sampled, run: &Run) {
        let &PcSample {
            time: Nanos(time),
            instruction,
            dispatch,
            correlation,
            wave,
            issue,
            ..
        } = sampled.sample;
        let key = (
            sampled.pid,
            "pc_sampling",
            if issue.is_some() {
                "_stochastic.csv"
            } else {
                "_host_trap.csv"
            },
        );
        if sampled.is_first {
            self.heading(key, &[SAMPLES, issue.map_or("", |_| ISSUES)].concat());
        }
        let issue = issue.map_or(String::new(), |issue| {
            let [kind, stall] = waves::issue_names(issue, run);
            format!(
                ",{},{},{},{}",
                u8::from(issue.is_issued),
                Text(&kind),
                Text(&stall),
                issue.waves
            )
        });
        let instruction = &run.instructions[instruction.index()];
        let text = sampled
            .index
            .map(|_| instruction.label())
            .unwrap_or_default();
        let comment = waves::comment(instruction);
        self.spool.add(
            key,
            format_args!(
                "{time},{},{dispatch},{},{},{correlation}{issue}",
                wave.lanes,
                Text(&text),
                Text(&comment)
            ),
        );
    }

    fn record(&mut self, record: &Record) {
        let &Record {
            domain,
            category,
            name,
            pid,
            tid,
            correlation,
            serial,
            event,
            ..
        } = record;
        let key = (pid, domain.stem(), "_trace.csv");
        let kind = Text(domain.kind(category, name));
        let name = Text(name);
        if serial == 1 {
            self.heading(
                key,
                match domain {
                    Domain::Kernels => KERNELS,
                    Domain::Copies => COPIES,
                    Domain::Allocations => ALLOCATIONS,
                    Domain::Scratch => SCRATCH,
                    _ => CALLS,
                },
            );
        }
        let times = format_args!("{correlation},{},{}", event.start.0, event.end.0);
        match event.work {
            Work::Dispatch(dispatch) => self.dispatch(key, record, dispatch),
            Work::Allocation(allocation) if domain == Domain::Scratch => {
                let (agent, start, end) =
                    (self.label(allocation.device), event.start.0, event.end.0);
                self.spool.add(
                    key,
                    format_args!(
                        "{kind},{name},{agent},0,{tid},0,{start},{end},{}",
                        allocation.bytes
                    ),
                );
            }
            Work::Copy(copy) => {
                let (stream, from, to) = (
                    copy.stream,
                    self.label(copy.source),
                    self.label(copy.destination),
                );
                self.spool.add(
                    key,
                    format_args!("{kind},{name},{stream},{from},{to},{times}"),
                );
            }
            Work::Allocation(allocation) => {
                let agent = if allocation.is_release {
                    "\"\"".into()
                } else {
                    self.label(allocation.device)
                };
                self.spool.add(
                    key,
                    format_args!(
                        "{kind},{name},{agent},{},\"{:#018x}\",{times}",
                        allocation.bytes, allocation.address
                    ),
                );
            }
            _ => self
                .spool
                .add(key, format_args!("{kind},{name},{pid},{tid},{times}")),
        }
    }

    fn finish(mut self, run: &Run, processes: Vec<(u32, Totals)>) -> io::Result<()> {
        for (process, (pid, totals)) in run.processes.iter().zip(processes) {
            if let Some([valid, invalid, dropped]) = totals.pc_samples(process) {
                let key = (pid, "pc_sampling", "_totals.csv");
                self.heading(key, SAMPLE_TOTALS);
                self.spool
                    .add(key, format_args!("{valid},{invalid},{dropped}"));
            }
            if totals.domains.is_empty() {
                continue;
            }
            for (domain, names) in &totals.domains {
                self.statistics(
                    (pid, domain.stem(), "_stats.csv"),
                    names
                        .each
                        .iter()
                        .map(|(name, statistics)| (*name, statistics))
                        .collect(),
                );
            }
            let domains = totals
                .domains
                .iter()
                .map(|(domain, names)| (domain.summary_name(names.category), &names.all));
            self.statistics((pid, "domain", "_stats.csv"), domains.collect());
            self.agents((pid, "agent", "_info.csv"), process.host, run);
            self.spool.write_if_full()?;
        }
        self.spool.write()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_have_rocprofv3s_digits() {
        assert_eq!(
            [0.0, 0.005, 0.5, 12.0].map(real),
            ["0.00000000e+00", "5.00000000e-03", "0.500000", "12.000000"]
        );
        assert_eq!(
            [0.00075, 0.5, 85.154].map(percentage),
            ["7.500e-04", "0.5000", "85.15"]
        );
    }
}
