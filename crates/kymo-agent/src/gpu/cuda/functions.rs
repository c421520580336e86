//! Lists the functions of CUPTI, NVIDIA's profiling library, that the agent hooks to learn what the
//! program's own profiler does.

/// Each hooked function has at most four arguments, all in registers, and returns a status.
pub type Arguments = [usize; 4];

macro_rules! hooked_functions {
    ($($variant:ident = $name:literal,)*) => {
        /// The functions by which a tool takes CUPTI, sets it up, or gives it back.
        #[derive(Clone, Copy, PartialEq)]
        pub enum Function { $($variant,)* }

        impl Function {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            pub fn name(self) -> &'static [u8] {
                match self { $(Self::$variant => $name.as_bytes(),)* }
            }        }
    };
}

hooked_functions! {
    Subscribe = "cuptiSubscribe",
    SubscribeV2 = "cuptiSubscribe_v2",
    Unsubscribe = "cuptiUnsubscribe",
    Finalize = "cuptiFinalize",
    EnableCallback = "cuptiEnableCallback",
    EnableDomain = "cuptiEnableDomain",
    EnableAllDomains = "cuptiEnableAllDomains",
    RegisterBuffers = "cuptiActivityRegisterCallbacks",
    RegisterBuffersV2 = "cuptiActivityRegisterCallbacks_v2",
    RegisterClock = "cuptiActivityRegisterTimestampCallback",
    SetThreadIdType = "cuptiSetThreadIdType",
    SetAttribute = "cuptiActivitySetAttribute",
    SetAttributeV2 = "cuptiActivitySetAttribute_v2",
    Enable = "cuptiActivityEnable",
    EnableAndDump = "cuptiActivityEnableAndDump",
    EnableContext = "cuptiActivityEnableContext",
    EnableRuntimeCall = "cuptiActivityEnableRuntimeApi",
    EnableDriverCall = "cuptiActivityEnableDriverApi",
    Disable = "cuptiActivityDisable",
    DisableContext = "cuptiActivityDisableContext",
    Flush = "cuptiActivityFlushAll",
    GetTimestamp = "cuptiGetTimestamp",
}
