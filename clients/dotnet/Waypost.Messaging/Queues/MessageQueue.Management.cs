using Waypost.Messaging.Wire;

namespace Waypost.Messaging;

// Creating, describing and changing queues. Only the node's own queues can be managed.
public partial class MessageQueue
{
    /// <summary>What MSMQ gives for a size in KiB that has no limit.</summary>
    public static readonly long InfiniteQueueSize = uint.MaxValue;

    /// <summary>Always true: every queue takes sends with and without a transaction.</summary>
    public bool Transactional => true;

    public bool CanRead => Allows(QueueAccessMode.Peek | QueueAccessMode.Receive) && Succeeds(() => LookAsync("&body_limit=0", 1, default, default));

    public bool CanWrite => Allows(QueueAccessMode.Send)
        && Succeeds(() => Node.GetAsync<object>($"/v1/undelivered?to={Uri.EscapeDataString(Path)}", default));

    /// <summary>Setting it, or <see cref="QueueName"/>, points this object at another queue.</summary>
    public string MachineName
    {
        get => Path != "" && Wait(PlaceAsync(default)).Host is var host and not "localhost" ? host : ".";
        set => Path = $@"{value}\{(Path == "" || HasOnlyMachine ? "" : QueueName)}";
    }

    public string QueueName
    {
        get => Wait(PlaceAsync(default)) is var place && place.IsSystem
            ? $"{place.Queue};{place.Subqueue}"
            : $@"private$\{place.Queue}{(place.Subqueue is null ? "" : ";")}{place.Subqueue}";
        set => Path = HasOnlyMachine ? Path + value : $@"{MachineName}\{value}";
    }

    /// <summary>Empty, as it is for MSMQ's private queues.</summary>
    public Guid Id => Guid.Empty;

    /// <summary>Has no effect, as on MSMQ's private queues.</summary>
    public short BasePriority { get; set; }

    public string FormatName => $@"DIRECT=OS:{MachineName}\{QueueName}";

    public string Label { get => Settings.Label ?? ""; set => Change("label", value); }

    public bool UseJournalQueue { get => Settings.Journal == true; set => Change("journal", value); }

    /// <summary>In KiB. Senders on other machines wait while the queue is full.</summary>
    public long MaximumQueueSize { get => Settings.QuotaBytes >> 10 ?? InfiniteQueueSize; set => Change("quota_bytes", Bytes(value)); }

    /// <summary>In KiB. The oldest copies go when the journal is full.</summary>
    public long MaximumJournalSize { get => Settings.JournalBytes >> 10 ?? InfiniteQueueSize; set => Change("journal_bytes", Bytes(value)); }

    private bool HasOnlyMachine => Path.LastOrDefault() == '\\';

    private QueueSettings Settings => Wait(ViewAsync(default)).Settings;

    public static bool Exists(string path) => Wait(ExistsAsync(path));

    public static async Task<bool> ExistsAsync(string path, NodeConnection? node = null, CancellationToken cancellationToken = default)
    {
        if (IsFormatName(path))
        {
            throw new InvalidOperationException("Cannot determine whether a queue with the specified format name exists.");
        }

        try
        {
            await On(node, path).ViewAsync(cancellationToken).ConfigureAwait(false);
            return true;
        }
        catch (MessageQueueException error) when (error.MessageQueueErrorCode == MessageQueueErrorCode.QueueNotFound)
        {
            return false;
        }
    }

    /// <summary>Every queue is transactional, whatever is asked for.</summary>
    public static MessageQueue Create(string path, bool transactional = false) => Wait(CreateAsync(path));

    public static async Task<MessageQueue> CreateAsync(string path, NodeConnection? node = null, CancellationToken cancellationToken = default)
    {
        var queue = On(node, path);
        var place = await queue.WholeQueueAsync(cancellationToken).ConfigureAwait(false);
        await queue.Node.CallAsync<object>(HttpMethod.Post, "/v1/queues", new { Name = place.Queue }, cancellationToken).ConfigureAwait(false);
        return queue;
    }

    public static void Delete(string path) => Wait(DeleteAsync(path));

    public static async Task DeleteAsync(string path, NodeConnection? node = null, CancellationToken cancellationToken = default)
    {
        var queue = On(node, path);
        var place = await queue.WholeQueueAsync(cancellationToken).ConfigureAwait(false);
        await queue.Node.TryAsync<object>(HttpMethod.Delete, place.Resource, null, cancellationToken).ConfigureAwait(false);
    }

    public static MessageQueue[] GetPrivateQueuesByMachine(string machineName, NodeConnection? node = null)
    {
        var any = On(node, $@"{machineName}\private$\any");
        Wait(any.OwnPlaceAsync(default));
        var views = Wait(any.Node.GetAsync<List<QueueView>>("/v1/queues", default));
        return [.. views.Where(view => view.Name != "system$").Select(view => On(node, $@"{machineName}\private$\{view.Name}"))];
    }

    /// <summary>The messages in the queue or subqueue, with those that readers hold.</summary>
    public long GetCount() => Wait(GetCountAsync());

    /// <inheritdoc cref="GetCount"/>
    public async Task<long> GetCountAsync(CancellationToken cancellationToken = default)
    {
        var place = await OwnPlaceAsync(cancellationToken).ConfigureAwait(false);
        var view = await Node.GetAsync<QueueView>(place.Resource, cancellationToken).ConfigureAwait(false);
        var name = place.IsSystem && place.Subqueue == "deadxact" ? "deadletter" : place.Subqueue;
        return name is null ? view.Messages : view.Subqueues.Find(subqueue => subqueue.Name == name)?.Messages ?? 0;
    }

    public void Purge() => Wait(PurgeAsync());

    public async Task PurgeAsync(CancellationToken cancellationToken = default)
    {
        Require(QueueAccessMode.Receive);
        await OwnPlaceAsync(cancellationToken).ConfigureAwait(false);

        // Tried once: a repeat would also remove what has arrived since.
        var transfer = new { Queue = Path, All = true, Action = "discard" };
        await Node.TryAsync<object>(HttpMethod.Post, "/v1/transfers", transfer, cancellationToken).ConfigureAwait(false);
    }

    /// <summary>Has no effect: properties are always read from the node.</summary>
    public void Refresh()
    {
    }

    private static MessageQueue On(NodeConnection? node, string path) => new(path, node ?? NodeConnection.Default);

    private static long? Bytes(long kibibytes) => kibibytes >= InfiniteQueueSize ? null : kibibytes << 10;

    private static bool Succeeds(Func<Task> attempt)
    {
        try
        {
            Wait(attempt());
            return true;
        }
        catch (MessageQueueException)
        {
            return false;
        }
    }

    private async Task<Place> PlaceAsync(CancellationToken cancel)
    {
        var reading = Place.ReadAsync(Node, Path, cancel);
        await NamingErrorsAsync(reading).ConfigureAwait(false);
        return await reading.ConfigureAwait(false);
    }

    private async Task<Place> OwnPlaceAsync(CancellationToken cancel)
    {
        var place = await PlaceAsync(cancel).ConfigureAwait(false);
        return place.IsHere
            ? place
            : throw new MessageQueueException(
                MessageQueueErrorCode.IllegalQueuePathName, $"{Path} is on another machine; manage it through the node on {place.Host}");
    }

    private async Task<Place> WholeQueueAsync(CancellationToken cancel) =>
        await OwnPlaceAsync(cancel).ConfigureAwait(false) is { Subqueue: null } place
            ? place
            : throw new MessageQueueException(MessageQueueErrorCode.IllegalQueuePathName, $"{Path} is a subqueue; name its queue");

    private async Task<QueueView> ViewAsync(CancellationToken cancel) =>
        await Node.GetAsync<QueueView>((await OwnPlaceAsync(cancel).ConfigureAwait(false)).Resource, cancel).ConfigureAwait(false);

    private void Change(string setting, object? value) =>
        Wait(Node.CallAsync<object>(Place.Patch, Wait(WholeQueueAsync(default)).Resource, new Dictionary<string, object?> { [setting] = value }, default));
}
