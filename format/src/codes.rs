/// An enum stored as a number. A number from a later release reads as `Other`, so that new variants
/// need no new format version.
macro_rules! codes {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $code:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            Other = 0,
            $($(#[$variant_doc])* $variant = $code,)*
        }

        impl $name {
            pub fn from_code(code: u64) -> Self {
                match code {
                    $($code => Self::$variant,)*
                    _ => Self::Other,
                }
            }
        }

        impl bincode::Encode for $name {
            fn encode<E: bincode::enc::Encoder>(&self, to: &mut E) -> Result<(), bincode::error::EncodeError> {
                (*self as u64).encode(to)
            }
        }

        impl<C> bincode::Decode<C> for $name {
            fn decode<D: bincode::de::Decoder<Context = C>>(
                from: &mut D,
            ) -> Result<Self, bincode::error::DecodeError> {
                u64::decode(from).map(Self::from_code)
            }
        }

        bincode::impl_borrow_decode!($name);
    };
}
