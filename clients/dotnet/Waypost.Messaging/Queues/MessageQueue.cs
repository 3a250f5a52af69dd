using System.Collections;
using System.ComponentModel;
using Waypost.Messaging.Wire;

namespace Waypost.Messaging;

/// <summary>A queue, by any address that a node reads. Threads can share it.</summary>
public partial class MessageQueue : Component, IEnumerable<Message>
{
    public static readonly TimeSpan InfiniteTimeout = TimeSpan.FromMilliseconds(uint.MaxValue);

    private MessagePropertyFilter? _filter;
    private NodeConnection? _node;
    private volatile bool _isDisposed;

    public MessageQueue()
        : this("")
    {
    }

    public MessageQueue(string path, QueueAccessMode accessMode = QueueAccessMode.SendAndReceive) =>
        (Path, AccessMode) = (path, accessMode);

    public MessageQueue(string path, bool sharedModeDenyReceive, bool enableCache = false, QueueAccessMode accessMode = QueueAccessMode.SendAndReceive)
        : this(path, accessMode) => DenySharedReceive = sharedModeDenyReceive;

    public MessageQueue(string path, NodeConnection node)
        : this(path) => _node = node;

    /// <summary>Has no effect: all queues of a node share its connections.</summary>
    public static bool EnableConnectionCache { get; set; }

    public string Path { get; set; }

    public NodeConnection Node => _node ??= NodeConnection.Default;

    public QueueAccessMode AccessMode { get; }

    public bool DenySharedReceive
    {
        get => false;
        set
        {
            if (value)
            {
                throw new NotSupportedException("a queue cannot be opened exclusively; `waypost queue set --ordered` keeps order among several readers");
            }
        }
    }

    public IMessageFormatter? Formatter { get; set; } = new XmlMessageFormatter();

    public DefaultPropertiesToSend DefaultPropertiesToSend { get; set; } = new();

    public MessagePropertyFilter MessageReadPropertyFilter
    {
        get
        {
            if (_filter is null)
            {
                (_filter = new()).SetDefaults();
            }

            return _filter;
        }

        set => _filter = value;
    }

    public static void ClearConnectionCache()
    {
    }

    /// <summary>An object, or a <see cref="Message"/>, is on this node's disk when the call returns.</summary>
    public void Send(object obj) => Wait(SendAsync(obj));

    public void Send(object obj, string label) => Send(Labelled(obj, label));

    public void Send(object obj, MessageQueueTransactionType transactionType)
    {
        if (transactionType != MessageQueueTransactionType.Automatic || !ScopeWork.TrySend(this, obj))
        {
            Send(obj);
        }
    }

    public void Send(object obj, string label, MessageQueueTransactionType transactionType) => Send(Labelled(obj, label), transactionType);

    public void Send(object obj, MessageQueueTransaction transaction)
    {
        var message = ToSend(obj);
        transaction.Add(Node, message, message.Seal(Path));
    }

    public void Send(object obj, string label, MessageQueueTransaction transaction) => Send(Labelled(obj, label), transaction);

    /// <summary>
    /// Sends that are under way together share a write to the disk, and are stored in the order of
    /// the calls. Cancelling stops only a send that has not left for the node.
    /// </summary>
    public Task SendAsync(object obj, CancellationToken cancellationToken = default)
    {
        var message = ToSend(obj);
        return NamingErrorsAsync(Node.Commits.SendAsync(message, message.Seal(Path), cancellationToken));
    }

    /// <summary>Sends all in one transaction.</summary>
    public void SendBatch(IEnumerable<object> objects) => Wait(SendBatchAsync(objects));

    /// <summary>Sends all in one transaction.</summary>
    public async Task SendBatchAsync(IEnumerable<object> objects, CancellationToken cancellationToken = default)
    {
        using var transaction = MessageQueueTransaction.Begun();
        foreach (var obj in objects)
        {
            Send(obj, transaction);
        }

        await NamingErrorsAsync(transaction.CommitAsync(cancellationToken)).ConfigureAwait(false);
    }

    IEnumerator<Message> IEnumerable<Message>.GetEnumerator() => GetMessageEnumerator2();

    public IEnumerator GetEnumerator() => GetMessageEnumerator2();

    internal static void Wait(Task task) => task.GetAwaiter().GetResult();

    internal static T Wait<T>(Task<T> task) => task.GetAwaiter().GetResult();

    /// <summary>Runs a receive in the transaction that the type asks for. It gets null if it is a transaction of its own.</summary>
    internal Message ReceiveIn(MessageQueueTransactionType type, Func<MessageQueueTransaction?, Message> receive) =>
        type == MessageQueueTransactionType.Automatic ? ScopeWork.Receive(Node, receive) : receive(null);

    internal Message ToSend(object obj)
    {
        Require(QueueAccessMode.Send);
        return AsMessage(obj);
    }

    /// <summary>Closes the queue for good: later sends and reads throw <see cref="ObjectDisposedException"/>.</summary>
    protected override void Dispose(bool disposing)
    {
        if (disposing)
        {
            _isDisposed = true;
            Close();
        }

        base.Dispose(disposing);
    }

    private static bool IsFormatName(string path) => path.TrimStart().StartsWith("FormatName:", StringComparison.OrdinalIgnoreCase);

    private Message AsMessage(object obj) => obj as Message
        ?? new Message(DefaultPropertiesToSend.Wire.Copy(), Formatter) { Body = obj ?? throw new ArgumentNullException(nameof(obj)) };

    private Message Labelled(object obj, string label)
    {
        var message = AsMessage(obj);
        message.Label = label;
        return message;
    }

    private bool Allows(QueueAccessMode any) => (AccessMode & any) != 0;

    private void RequireUndisposed()
    {
        if (_isDisposed)
        {
            throw new ObjectDisposedException(nameof(MessageQueue), $"the MessageQueue for {Path} was disposed; make a new one, or use Close in place of Dispose");
        }
    }

    private void Require(QueueAccessMode any)
    {
        RequireUndisposed();
        if (!Allows(any))
        {
            throw new MessageQueueException(MessageQueueErrorCode.AccessDenied, $"{Path} was opened for {AccessMode}; open it with another QueueAccessMode");
        }
    }

    /// <summary>MSMQ has a code for a bad path and another for a bad format name.</summary>
    private Task NamingErrorsAsync(Task task)
    {
        async Task RenameAsync()
        {
            try
            {
                await task.ConfigureAwait(false);
            }
            catch (MessageQueueException error) when (error.NodeCode == "bad_address")
            {
                throw error.As(MessageQueueErrorCode.IllegalFormatName);
            }
        }

        return IsFormatName(Path) ? RenameAsync() : task;
    }
}
