//! Real networks with a simple node behind them, and a cable that can be cut.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use keyquay_node::{Peer, Unreachable};
use keyquay_protocol::NodeId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::peer::{ClusterSecret, Endpoint, Links, Switchboard, Terms};

pub(super) const PATIENCE: Duration = Duration::from_secs(60);

pub(super) fn secret() -> ClusterSecret {
    ClusterSecret::parse(&[b'x'; 32]).unwrap()
}

pub(super) fn terms() -> Terms {
    Terms { replicas: 3 }
}

pub(super) async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let tries = async {
        while !holds().await {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(PATIENCE, tries).await.unwrap();
}

#[derive(Serialize, Deserialize)]
pub(super) enum Ask {
    Echo(bytes::Bytes),
    /// Answered once the gate lets it through.
    Wait {
        is_withdrawable: bool,
    },
    /// Can be sent but not decoded, like a message of a later release.
    #[serde(skip_deserializing)]
    Novel,
}

pub(super) struct Echo {
    id: NodeId,
    pub(super) gate: Semaphore,
    /// Each waiting answer holds a clone.
    waiting: Arc<()>,
    pub(super) passed: AtomicUsize,
    pub(super) heard: Mutex<Vec<u32>>,
    pub(super) addresses: Mutex<HashMap<NodeId, String>>,
}

impl Echo {
    pub(super) fn waiting(&self) -> usize {
        Arc::strong_count(&self.waiting) - 1
    }
}

impl Endpoint for Arc<Echo> {
    type Request = Ask;
    type Reply = bytes::Bytes;
    type Notice = u32;

    fn id(&self) -> NodeId {
        self.id
    }

    fn address_of(&self, member: NodeId) -> Option<String> {
        self.addresses.lock().get(&member).cloned()
    }

    async fn answer(&self, request: Ask) -> bytes::Bytes {
        if let Ask::Echo(bytes) = request {
            return bytes;
        }
        let _waiting = self.waiting.clone();
        self.gate.acquire().await.unwrap().forget();
        self.passed.fetch_add(1, SeqCst);
        "passed".into()
    }

    fn hear(&self, notice: u32) {
        self.heard.lock().push(notice);
    }

    fn is_withdrawable(request: &Ask) -> bool {
        matches!(request, Ask::Wait { is_withdrawable: true })
    }
}

/// A running network, which others reach through a cable.
pub(super) struct Member {
    pub(super) node: Arc<Echo>,
    pub(super) links: Arc<Links<Arc<Echo>>>,
    pub(super) cable: Arc<Cable>,
    /// The far end of the cable.
    pub(super) address: String,
    /// Its own port.
    pub(super) direct_address: String,
    _tasks: [AbortOnDropHandle<()>; 2],
}

impl Member {
    pub(super) async fn start(id: u8) -> Self {
        let node = Arc::new(Echo {
            id: NodeId::from_bytes([id; 20]),
            gate: Semaphore::new(0),
            waiting: Arc::default(),
            passed: AtomicUsize::new(0),
            heard: Mutex::default(),
            addresses: Mutex::default(),
        });
        let switchboard = Switchboard::new((&secret(), None), terms(), 64 << 20).unwrap();
        let ((listener, direct_address), (plug, address)) = (listen().await, listen().await);
        let (links, cable) = (switchboard.links(), Arc::new(Cable::default()));
        let tasks = [
            tokio::spawn(switchboard.run(node.clone(), listener)),
            tokio::spawn(cable.clone().run(plug, direct_address.clone())),
        ];
        Self {
            node,
            links,
            cable,
            address,
            direct_address,
            _tasks: tasks.map(AbortOnDropHandle::new),
        }
    }

    pub(super) fn peer(&self) -> Peer<'_> {
        Peer { id: self.node.id, address: &self.address }
    }

    pub(super) async fn echo(&self, to: Peer<'_>) -> Result<(), Unreachable> {
        let reply = self.links.call(to, &Ask::Echo("hello".into()));
        assert_eq!(timeout(PATIENCE, reply).await.unwrap()?, "hello");
        Ok(())
    }
}

pub(super) async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

/// Relays connections, and counts what passes.
#[derive(Default)]
pub(super) struct Cable {
    pub(super) dialled: AtomicUsize,
    pub(super) hung_up: AtomicUsize,
    pub(super) records: AtomicUsize,
    /// So many of the first connections swallow everything.
    cut: AtomicUsize,
}

impl Cable {
    pub(super) fn cut_open_connections(&self) {
        self.cut.store(self.dialled.load(SeqCst), SeqCst);
    }

    pub(super) fn open(&self) -> usize {
        self.dialled.load(SeqCst) - self.hung_up.load(SeqCst)
    }

    async fn run(self: Arc<Self>, plug: TcpListener, to: String) {
        while let Ok((near, _)) = plug.accept().await {
            let (cable, number) = (self.clone(), self.dialled.fetch_add(1, SeqCst));
            let Ok(far) = TcpStream::connect(&to).await else { continue };
            tokio::spawn(async move {
                let ((near_in, near_out), (far_in, far_out)) =
                    (near.into_split(), far.into_split());
                let (there, back) =
                    (cable.relay(number, near_in, far_out), cable.relay(number, far_in, near_out));
                tokio::join!(there, back);
                cable.hung_up.fetch_add(1, SeqCst);
            });
        }
    }

    /// Passes on one TLS record at a time.
    async fn relay(&self, number: usize, mut from: OwnedReadHalf, mut to: OwnedWriteHalf) {
        to.as_ref().set_nodelay(true).ok();
        let mut header = [0; 5];
        while from.read_exact(&mut header).await.is_ok() {
            let mut body = vec![0; u16::from_be_bytes([header[3], header[4]]).into()];
            from.read_exact(&mut body).await.ok();
            self.records.fetch_add(1, SeqCst);
            if number >= self.cut.load(SeqCst) {
                to.write_all(&[&header[..], &body].concat()).await.ok();
            }
        }
        if number < self.cut.load(SeqCst) {
            std::future::pending().await
        }
    }
}
