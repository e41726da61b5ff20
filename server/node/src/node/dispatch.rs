//! Which layer each message from another member goes to.

use keyquay_protocol::NodeId;

use super::{Layers, Node};
use crate::cluster::Router;
use crate::wire::*;

impl Node {
    /// Answers a member's request. The future may be dropped at any point.
    pub async fn answer(&self, request: Request) -> Reply {
        self.0.answer(request).await.unwrap_or(Reply::Unsupported)
    }

    /// Takes a member's notice.
    pub fn hear(&self, notice: Notice) {
        self.0.hear(&notice).ok();
    }

    /// Where `member` is known to listen.
    pub fn address_of(&self, member: NodeId) -> Option<String> {
        self.0.peers.view().member(member).map(|member| member.address.clone())
    }
}

impl Layers {
    async fn answer(&self, Request { kind, body }: Request) -> Result<Reply, Unsupported> {
        let Self { peers, gossip, replica, transfer, election, canary, rooms, .. } = self;
        if !matches!(kind, Ping::KIND | SwapMembers::KIND | <Relay as Call>::KIND) {
            gossip.probed().await;
        }
        // The rarer requests are boxed, to keep this future small for the common ones.
        Ok(match kind {
            ReadRequest::KIND => Reply::to::<ReadRequest>(&replica.read(&decode(&body)?).await),
            WriteRequest::KIND => Reply::to::<WriteRequest>(&replica.write(&decode(&body)?).await?),
            AdmitRequest::KIND => {
                Reply::to::<AdmitRequest>(&replica.root.admit(&decode(&body)?).await)
            }
            RenewLeases::KIND => Reply::to::<RenewLeases>(&replica.renew(&decode(&body)?)),
            Ping::KIND => Reply::to::<Ping>(&Pong {
                clock: replica.clock.wall(),
                roster: peers.view().digest.short(),
                is_steady: replica.clock.is_steady(),
                free_bytes: replica.table.free_bytes(),
                horizon: replica.clock.horizon(),
            }),
            <Relay as Call>::KIND => {
                Reply::to::<Relay>(&Box::pin(peers.relay_request(decode(&body)?)).await)
            }
            SwapMembers::KIND => Reply::to::<SwapMembers>(&gossip.answer(decode(&body)?).await),
            RouteRequest::KIND => {
                Reply::to::<RouteRequest>(&Box::pin(Router(peers).answer(decode(&body)?)).await)
            }
            Compare::KIND => Reply::to::<Compare>(&transfer.compare(&decode(&body)?)),
            CompareShared::KIND => {
                Reply::to::<CompareShared>(&transfer.compare_shared(&decode(&body)?))
            }
            Fetch::KIND => Reply::to::<Fetch>(&transfer.fetch(&decode(&body)?)),
            Scan::KIND => Reply::to::<Scan>(&transfer.scan(&decode(&body)?)),
            Offer::KIND => Reply::to::<Offer>(&transfer.take_offer(&decode(&body)?).await),
            Batch::KIND => Reply::to::<Batch>(&transfer.take_batch(&decode(&body)?).await),
            WhoLeads::KIND => Reply::to::<WhoLeads>(&election.leader_info()),
            LookFor::KIND => Reply::to::<LookFor>(&Box::pin(canary.look_for(decode(&body)?)).await),
            OpenSession::KIND => Reply::to::<OpenSession>(&rooms.open_session(&decode(&body)?)),
            RoomOps::KIND => Reply::to::<RoomOps>(&rooms.apply(&decode(&body)?)),
            RoomNews::KIND => Reply::to::<RoomNews>(&rooms.hear(&decode(&body)?)),
            RollCall::KIND => Reply::to::<RollCall>(&rooms.answer_roll_call(&decode(&body)?)),
            ListRows::KIND => Reply::to::<ListRows>(&self.survey.list_rows(&decode(&body)?)),
            ListBlocks::KIND => Reply::to::<ListBlocks>(&self.survey.list_blocks(&decode(&body)?)),
            DigestBans::KIND => Reply::to::<DigestBans>(&self.survey.digest_bans()),
            WhoUsesMost::KIND => Reply::to::<WhoUsesMost>(&self.survey.own_usage()),
            _ => Reply::Unsupported,
        })
    }

    fn hear(&self, Notice { kind, body }: &Notice) -> Result<(), Unsupported> {
        match *kind {
            RowChanged::KIND => self.service.topics.hint(&decode(body)?),
            SwimPacket::KIND => self.detector.hear(&decode(body)?),
            MembersChanged::KIND => self.gossip.learn(&decode::<MembersChanged>(body)?.members.0),
            Unwell::KIND => self.election.hasten(),
            WaveMessage::KIND => self.election.hear_wave(decode(body)?),
            <Relay as OneWay>::KIND => self.peers.relay_notice(decode(body)?),
            _ => {}
        }
        Ok(())
    }
}
