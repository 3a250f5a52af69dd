using Waypost.Messaging.Wire;

namespace Waypost.Messaging;

public class Message : MessageProperties
{
    public static readonly TimeSpan InfiniteTimeout = TimeSpan.FromSeconds(uint.MaxValue);

    private readonly string? _queue;
    private readonly string? _arrivedKey;
    private readonly string? _transactionMark;
    private string _id = "";
    private Func<string>? _idInTransaction;
    private object? _body;
    private Stream? _stream;

    public Message()
        : base(new Envelope(), null)
    {
    }

    public Message(object body)
        : this() => Body = body;

    public Message(object body, IMessageFormatter formatter)
        : this(body) => Formatter = formatter;

    internal Message(Envelope properties, IMessageFormatter? formatter)
        : base(properties, null) => (Formatter, IsHidden) = (formatter, true);

    internal Message(Delivery delivery, NodeConnection node, string queue, IMessageFormatter? formatter)
        : base(delivery, node)
    {
        (_id, _queue, Formatter, Recoverable, UseDeadLetterQueue) = (delivery.Id, queue, formatter, true, true);

        // If the message is sent on, its old key would make it a duplicate and its delay hold it again.
        (_arrivedKey, delivery.Key, delivery.Delay) = (delivery.Key, null, null);
        _transactionMark = TransactionMark.Take(delivery);
    }

    /// <summary>Written like a UUID. A send sets it, also in a transaction.</summary>
    public string Id
    {
        get => _idInTransaction?.Invoke() ?? _id;
        internal set => (_id, _idInTransaction) = (value, null);
    }

    public IMessageFormatter? Formatter { get; set; }

    public object Body
    {
        get
        {
            if (_body is null && BodyStream.Length > 0)
            {
                var formatter = Formatter ?? throw new InvalidOperationException("the message has no Formatter; set one, or read BodyStream");
                BodyStream.Position = 0;
                _body = formatter.Read(this);
            }

            return _body!;
        }

        set => _body = value;
    }

    public Stream BodyStream
    {
        get => _stream ??= WritableCopy(Wire.BodyBase64 ?? []);
        set => _stream = value;
    }

    /// <summary>The body without a formatter or a stream. The array is not copied, so leave it unchanged until the send ends.</summary>
    public byte[] BodyBytes
    {
        get
        {
            if (_stream is null)
            {
                return Wire.BodyBase64 ?? [];
            }

            if (_stream is not MemoryStream memory)
            {
                if (_stream.CanSeek)
                {
                    _stream.Position = 0;
                }

                _stream.CopyTo(memory = new MemoryStream());
                (memory.Position, _stream) = (0, memory);
            }

            return memory.ToArray();
        }

        set => (Wire.BodyBase64, _stream, _body) = (value, null, null);
    }

    public int BodyType { get => (int)(Wire.BodyType ?? 0); set => Wire.BodyType = value == 0 ? null : (uint)value; }

    /// <summary>Any text of up to 512 bytes. By custom a reply carries the request's <see cref="Id"/>.</summary>
    public string CorrelationId { get => Wire.CorrelationId ?? ""; set => Wire.CorrelationId = value is null or "" ? null : CanonicalCorrelationId(value); }

    /// <summary>The node stores one message for each key and destination, however often it is sent.</summary>
    public string? IdempotencyKey { get => Wire.Key ?? _arrivedKey; set => Wire.Key = value; }

    public DateTime SentTime => Delivery.SentAt.ToLocalTime();

    public DateTime ArrivedTime => Delivery.ArrivedAt.ToLocalTime();

    public string SourceMachine => Delivery.From;

    public long LookupId => Delivery.LookupId;

    /// <summary>The same for all messages that this library sent in one transaction. Any other message is a transaction of its own.</summary>
    public string TransactionId => Mark.Id;

    /// <summary>Among the messages of its transaction that went to this queue.</summary>
    public bool IsFirstInTransaction => Mark.IsFirst;

    /// <inheritdoc cref="IsFirstInTransaction"/>
    public bool IsLastInTransaction => Mark.IsLast;

    public MessageQueue DestinationQueue => QueueAt(Delivery.Destination ?? _queue)!;

    public MessageType MessageType =>
        Delivery.Class is not null && Delivery.Destination is null ? MessageType.Acknowledgment : MessageType.Normal;

    public Acknowledgment Acknowledgment => Delivery.Class switch
    {
        "arrived" => Acknowledgment.ReachQueue,
        "received" => Acknowledgment.Receive,
        "too_large" => Acknowledgment.QueueExceedMaximumSize,
        var name => Enum.TryParse(name?.Replace("_", ""), true, out Acknowledgment known) ? known : Acknowledgment.None,
    };

    /// <summary>Failed attempts so far; on a received message, plus this one.</summary>
    public int Attempts => Delivery.Attempts;

    /// <summary>It was sent again or restored after a loss, so it may have been processed before.</summary>
    public bool PossiblyDoubled => Delivery.PossiblyDoubled;

    /// <summary>Why its last attempt failed, or why it is a dead letter.</summary>
    public string? LastError => Delivery.Error;

    internal Delivery Delivery =>
        Wire as Delivery ?? throw new InvalidOperationException("only a message that was received or peeked has this property");

    /// <summary>The library made it around a body or a call, so the program cannot read its id.</summary>
    internal bool IsHidden { get; }

    /// <summary>Where a received message came from.</summary>
    internal (NodeConnection Node, string Path) Origin => (Node!, _queue!);

    private (string Id, bool IsFirst, bool IsLast) Mark => TransactionMark.Read(_transactionMark, Delivery.Id);

    /// <summary>MSMQ keeps a <c>guid\number</c> as bytes, so its letter case does not count.</summary>
    internal static string CanonicalCorrelationId(string id) =>
        id.Split('\\') is { Length: 2 } parts && Guid.TryParse(parts[0], out _) && parts[1].All(char.IsDigit) ? id.ToLowerInvariant() : id;

    internal void TakeIdFrom(TransactionIds ids, int index) => _idInTransaction = () => ids.Of(index);

    /// <summary>The message as it is now, ready to send.</summary>
    internal Envelope Seal(string to)
    {
        if (_body is not null)
        {
            (Formatter ??= new XmlMessageFormatter()).Write(this, _body);
        }

        var envelope = Wire.Copy();
        (envelope.To, envelope.BodyBase64) = (to, BodyBytes);

        // MSMQ lets a message name an administration queue without using it.
        if (envelope.Receipts is null)
        {
            envelope.AdminQueue = null;
        }

        return envelope;
    }

    protected override void Dispose(bool disposing)
    {
        if (disposing)
        {
            _stream?.Dispose();
        }

        base.Dispose(disposing);
    }

    private static MemoryStream WritableCopy(byte[] bytes)
    {
        var stream = new MemoryStream(bytes.Length);
        stream.Write(bytes, 0, bytes.Length);
        stream.Position = 0;
        return stream;
    }
}
