//! An HTTP download that the caller can abandon at any moment.
//!
//! A blocking request cannot be interrupted, so it runs on a thread of its own. That thread ends when it next
//! tries to send a `Part` and finds that the `Download` has been dropped.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

pub enum Part {
    /// The response's Content-Length, in bytes.
    Length(u64),
    Bytes(Vec<u8>),
    End,
    NotFound,
    Failed(String),
}

pub struct Download(Receiver<Part>);

impl Download {
    pub fn start(agent: ureq::Agent, url: String) -> io::Result<Self> {
        const MAX_QUEUED_PARTS: usize = 16;
        let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_PARTS);
        std::thread::Builder::new().spawn(move || {
            let last = match transfer(&agent, &url, &sender) {
                Ok(()) => Part::End,
                Err(ureq::Error::StatusCode(404)) => Part::NotFound,
                Err(error) => Part::Failed(error.to_string()),
            };
            let _reader_has_left = sender.send(last);
        })?;
        Ok(Self(receiver))
    }

    /// `None` if nothing arrived within `timeout`.
    pub fn next(&self, timeout: Duration) -> Option<Part> {
        match self.0.recv_timeout(timeout) {
            Ok(part) => Some(part),
            Err(mpsc::RecvTimeoutError::Timeout) => None,
            Err(error) => Some(Part::Failed(error.to_string())),
        }
    }
}

fn transfer(agent: &ureq::Agent, url: &str, sender: &SyncSender<Part>) -> Result<(), ureq::Error> {
    let send = |part| sender.send(part).map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe));
    let body = agent.get(url).call()?.into_body();
    if let Some(length) = body.content_length() {
        send(Part::Length(length))?;
    }
    let (mut body, mut buffer) = (body.into_reader(), vec![0; 64 << 10]);
    while let size @ 1.. = body.read(&mut buffer)? {
        send(Part::Bytes(buffer[..size].to_vec()))?;
    }
    Ok(())
}

pub fn new_agent() -> ureq::Agent {
    // Use ring for TLS. The alternative, aws-lc, adds post-quantum key exchange, which public debug files do not need,
    // and takes minutes to build.
    #[allow(deprecated)]
    let tls = ureq::tls::TlsConfig::builder()
        .root_certs(ureq::tls::RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    ureq::Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("preport/", env!("CARGO_PKG_VERSION")))
        .build()
        .into()
}
