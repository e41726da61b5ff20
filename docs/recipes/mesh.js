// A WebRTC data channel to every other member of a Keyquay room.
//
// Of each pair, the member with the lower id makes the offer, so offers never collide. It calls
// again if a channel closes or is slow to open, which makes up for any message that was lost.

/** @import { Room } from "keyquay" */

/**
 * What one member sends another. `call` tells this attempt from earlier ones.
 * @typedef {{call: string, description?: RTCSessionDescriptionInit, candidate?: RTCIceCandidateInit}} Signal
 * @typedef {{call: string, connection: RTCPeerConnection, channel: RTCDataChannel}} Peer
 */

const OPENING_MS = 20_000;

/**
 * Keeps the mesh until the room is left.
 * @param {Room} room
 * @param {RTCIceServer[]} iceServers
 * @param {(id: string, channel: RTCDataChannel) => void} onChannel gets each channel as it opens
 */
export async function keepMesh(room, iceServers, onChannel) {
  /** @type {Map<string, Peer>} */
  const peers = new Map();

  /** @type {(to: string, signal: Signal) => void} */
  const send = (to, signal) => void room.send(signal, { to }).catch(console.warn);

  /** @type {(id: string, call: string) => Peer} */
  function connect(id, call) {
    hangUp(id);
    const connection = new RTCPeerConnection({ iceServers });
    const channel = connection.createDataChannel("mesh", { negotiated: true, id: 0 });
    const peer = { call, connection, channel };
    const end = () => peers.get(id) === peer && hangUp(id);
    peers.set(id, peer);
    // Trickle ICE: each candidate goes as soon as it is found.
    connection.onicecandidate = ({ candidate }) => candidate && send(id, { call, candidate });
    connection.onconnectionstatechange = () => connection.connectionState === "failed" && end();
    channel.addEventListener("open", () => onChannel(id, channel));
    channel.addEventListener("close", end);
    setTimeout(() => channel.readyState === "open" || end(), OPENING_MS);
    return peer;
  }

  /** @param {string} id */
  function hangUp(id) {
    peers.get(id)?.connection.close();
    peers.delete(id);
  }

  /** @type {(id: string, peer: Peer) => Promise<void>} */
  async function describe(id, { call, connection }) {
    await connection.setLocalDescription();
    send(id, { call, description: connection.localDescription ?? undefined });
  }

  /** @type {(from: string, signal: Signal) => Promise<void>} */
  async function receive(from, { call, description, candidate }) {
    const isOffer = description?.type === "offer";
    const peer = isOffer ? connect(from, call) : peers.get(from);
    if (peer?.call !== call) return;
    // A connection carries out these calls in the order in which they are made.
    if (description) await peer.connection.setRemoteDescription(description);
    if (candidate) await peer.connection.addIceCandidate(candidate);
    if (isOffer) await describe(from, peer);
  }

  function callTheMissing() {
    for (const id of room.members.keys()) {
      if (id <= room.id || peers.has(id)) continue;
      describe(id, connect(id, crypto.randomUUID())).catch(console.warn);
    }
  }

  const timer = setInterval(callTheMissing, 2000);
  try {
    // An open channel needs no room, so a `leave` is not a reason to close one.
    for await (const event of room) {
      if (event.type === "enter") callTheMissing();
      if (event.type === "message" && event.from) {
        receive(event.from, /** @type {Signal} */ (event.data)).catch(console.warn);
      }
    }
  } finally {
    clearInterval(timer);
    for (const id of peers.keys()) hangUp(id);
  }
}
