/** Items that arrive by callback, and are read with `await`. */

export class Queue<T> {
  readonly #onRead: ((item: T) => void) | undefined;
  #items: [item: T, bytes: number][] = [];
  #readers: (() => void)[] = [];
  #end: { reason: unknown } | undefined;

  /** The size of what is unread, for its owner to keep within bounds. */
  bytes = 0;

  /** `onRead` hears of each item at the moment that it leaves the queue. */
  constructor(onRead?: (item: T) => void) {
    this.#onRead = onRead;
  }

  push(item: T, bytes: number): void {
    this.#items.push([item, bytes]);
    this.bytes += bytes;
    this.#wake();
  }

  clear(): void {
    this.#items = [];
    this.bytes = 0;
  }

  /** Has `next` throw `reason`, once the items have been read. */
  end(reason: unknown): void {
    this.#end ??= { reason };
    this.#wake();
  }

  async next(): Promise<T> {
    for (;;) {
      const first = this.#items.shift();
      if (first) {
        const [item, bytes] = first;
        this.bytes -= bytes;
        this.#onRead?.(item);
        return item;
      }
      if (this.#end) throw this.#end.reason;
      await new Promise<void>((resolve) => this.#readers.push(resolve));
    }
  }

  #wake(): void {
    for (const reader of this.#readers.splice(0)) reader();
  }
}
