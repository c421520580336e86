//! The settings that the recorder passes to the agent, which is Kymo's library in the profiled process.
//!
//! They travel in the environment variable [`RECORDER_VARIABLE`], so that the program's children
//! inherit them. Its value lists the settings that apply, between colons:
//!
//! ```text
//! socket=kymo-3f9a-0:functions:timer_period_ns=1000000
//! ```

use core::fmt::{self, Display, Formatter};

/// The variable that holds an [`AgentConfig`]. A process that has it was started by `kymo run`.
pub const RECORDER_VARIABLE: &str = "KYMO_RECORDER";

/// Declares [`AgentConfig`] with its writer and its reader, so that each setting is named only once.
macro_rules! agent_config {
    (
        texts { $($(#[$text_doc:meta])* $text:ident,)* }
        numbers { $($(#[$number_doc:meta])* $number:ident,)* }
        flags { $($(#[$flag_doc:meta])* $flag:ident,)* }
    ) => {
        /// What the recorder wants of the agent.
        ///
        /// The recorder fills an `AgentConfig<String>` and prints it. The agent has no allocator, so
        /// it parses that into an `AgentConfig<&[u8]>`. No text may hold a colon, and an empty text
        /// arrives as `None`.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct AgentConfig<Text> {
            $($(#[$text_doc])* pub $text: Option<Text>,)*
            $($(#[$number_doc])* pub $number: Option<u64>,)*
            $($(#[$flag_doc])* pub $flag: bool,)*
        }

        impl<Text> AgentConfig<Text> {
            /// The configuration in which nothing is set.
            pub const EMPTY: Self = Self {
                $($text: None,)*
                $($number: None,)*
                $($flag: false,)*
            };
        }

        impl<'a> AgentConfig<&'a [u8]> {
            /// Reads the value of [`RECORDER_VARIABLE`]. Unknown and malformed settings are ignored.
            pub fn parse(variable: &'a [u8]) -> Self {
                let mut config = Self::EMPTY;
                for setting in variable.split(|byte| *byte == b':') {
                    let mut parts = setting.splitn(2, |byte| *byte == b'=');
                    let name = parts.next().unwrap_or_default();
                    let value = parts.next().filter(|value| !value.is_empty());
                    $(if name == stringify!($text).as_bytes() {
                        config.$text = value;
                    })*
                    $(if name == stringify!($number).as_bytes() {
                        config.$number = value.and_then(parse_decimal);
                    })*
                    $(if name == stringify!($flag).as_bytes() {
                        config.$flag = true;
                    })*
                }
                config
            }
        }

        /// Writes the value of [`RECORDER_VARIABLE`].
        impl<Text: Display> Display for AgentConfig<Text> {
            fn fmt(&self, out: &mut Formatter) -> fmt::Result {
                let mut separator = "";
                let mut write = |setting: fmt::Arguments| {
                    write!(out, "{}{setting}", core::mem::replace(&mut separator, ":"))
                };
                $(if let Some(text) = &self.$text {
                    write(format_args!("{}={text}", stringify!($text)))?;
                })*
                $(if let Some(number) = self.$number {
                    write(format_args!("{}={number}", stringify!($number)))?;
                })*
                $(if self.$flag {
                    write(format_args!(stringify!($flag)))?;
                })*
                Ok(())
            }
        }
    };
}

agent_config! {
    texts {
        /// The name of the recorder's abstract socket. After its last dash comes the number of
        /// seccomp filters that the recorder runs under.
        socket,
        /// The path of the [`ProcessTable`](crate::process_table::ProcessTable). Without one, every
        /// process joins the recorder.
        process_table,
        /// In a causal run, the path of the file that holds the state of its experiments.
        causal_file,
        /// The GPU counters to read for each kernel, between commas.
        dispatch_counters,
        /// The GPU counters to read on each device over time, between commas.
        device_counters,
        /// The method of PC sampling by rocprofiler-sdk's number, a comma, and the interval. Zero
        /// leaves either to the agent.
        pc_sampling,
        /// The launches of each kernel that are counted, from 1 on: `FIRST-LAST`, between commas.
        counted_launches,
        /// The architecture of AMD's GPUs, for the counters that the agent defines.
        amd_architecture,
    }
    numbers {
        /// The CPU time between two samples, if the agent is to sample with timers.
        timer_period_ns,
        /// The time between two readings of a device's counters.
        device_interval_micros,
    }
    flags {
        /// Every module is offered for patching, and not only those that carry a plan.
        functions,
        /// A process does not read the clock as it exits, since the sampler reports when it ends.
        untimed_exit,
        /// Calls that wait for a lock are wrapped.
        locks,
        /// Python's calls are traced.
        python,
        /// Python's calls of built-in functions are traced too.
        python_builtins,
        /// Each traced Python call comes with its arguments.
        python_arguments,
        /// PyTorch's operators and modules are marked.
        torch,
        /// Every call of CUDA, HIP and HSA is recorded, with its arguments.
        all_gpu_calls,
        /// Each GPU launch comes with its stack, and PyTorch's backward operators are marked.
        launch_stacks,
        /// A process lingers at its exit, since the recorder may not use perf and so must read the
        /// mappings for launch stacks while the process lives.
        linger,
        /// Each node of a GPU graph comes with its stack.
        graph_stacks,
        /// A kernel is counted only if the recorder wants its name.
        kernel_names,
        /// Only the launches in [`Self::counted_launches`] are counted.
        kernel_launches,
        /// Each instance of a GPU counter is sent, and not only their sum.
        counter_instances,
    }
}

/// Returns the value of a text of decimal digits. Unlike `str::parse`, it takes bytes and no sign.
pub fn parse_decimal(digits: &[u8]) -> Option<u64> {
    if digits.is_empty() {
        return None;
    }
    let mut number: u64 = 0;
    for byte in digits {
        let digit = char::from(*byte).to_digit(10)?;
        number = number.checked_mul(10)?.checked_add(digit.into())?;
    }
    Some(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_settings_that_apply_are_written() {
        let config = AgentConfig {
            socket: Some("kymo-1"),
            timer_period_ns: Some(500),
            functions: true,
            ..AgentConfig::EMPTY
        };
        assert_eq!(
            config.to_string(),
            "socket=kymo-1:timer_period_ns=500:functions"
        );
    }

    #[test]
    fn texts_numbers_and_flags_are_read_in_any_order() {
        let expected = AgentConfig {
            socket: Some(&b"kymo-1"[..]),
            device_interval_micros: Some(20),
            python_builtins: true,
            ..AgentConfig::EMPTY
        };
        let variable = b"python_builtins:device_interval_micros=20:socket=kymo-1";
        assert_eq!(AgentConfig::parse(variable), expected);
    }

    #[test]
    fn a_text_keeps_its_equals_signs_and_commas() {
        let sent = AgentConfig {
            dispatch_counters: Some("select(A,[X=1]),B"),
            ..AgentConfig::EMPTY
        };
        let variable = sent.to_string();
        let received = AgentConfig::parse(variable.as_bytes());
        assert_eq!(received.dispatch_counters, Some(&b"select(A,[X=1]),B"[..]));
    }

    #[test]
    fn empty_unknown_and_malformed_settings_set_nothing() {
        for variable in [
            "",
            "::",
            "socket=",
            "socket",
            "colour=red",
            "timer_period_ns=1x",
        ] {
            assert_eq!(AgentConfig::parse(variable.as_bytes()), AgentConfig::EMPTY);
        }
    }

    #[test]
    fn a_decimal_has_digits_only_and_fits_in_64_bits() {
        assert_eq!(parse_decimal(b"007"), Some(7));
        assert_eq!(parse_decimal(b"18446744073709551615"), Some(u64::MAX));
        for refused in ["", "+1", "1 ", "18446744073709551616"] {
            assert_eq!(parse_decimal(refused.as_bytes()), None);
        }
    }
}
