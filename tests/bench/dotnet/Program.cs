// The benchmark's .NET client, for the node in WAYPOST_DATA. It prints a line once it is ready.
//
//   send ADDRESS IN_FLIGHT     sends each line of standard input, of less than 1 MiB
//   outbox ADDRESS IN_FLIGHT   does that through an outbox in SQLite, with up to IN_FLIGHT lines in each transaction
//   receive QUEUE              prints each body as a line, until SIGTERM
using System.Globalization;
using System.Runtime.InteropServices;
using Waypost.Messaging;

await WarmUpAsync();
using var queue = new MessageQueue(args[1]);
using var stop = new CancellationTokenSource();
using var signal = PosixSignalRegistration.Create(PosixSignal.SIGTERM, context =>
{
    context.Cancel = true;
    stop.Cancel();
});
var inFlight = args.Length > 2 ? int.Parse(args[2], CultureInfo.InvariantCulture) : 0;
if (args[0] == "outbox")
{
    SendThroughOutbox(queue, Console.OpenStandardInput(), inFlight);
    return;
}

Console.WriteLine("ready");
await (args[0] == "send"
    ? SendAsync(queue, Console.OpenStandardInput(), inFlight)
    : ReceiveAsync(queue, Console.OpenStandardOutput(), stop.Token));

// Has both paths compiled before the clock starts.
static async Task WarmUpAsync()
{
    using var queue = await MessageQueue.CreateAsync("warm-up");
    await SendAsync(queue, new MemoryStream([.. Enumerable.Repeat((byte)'\n', 1000)]), 64);
    using var stop = new CancellationTokenSource();
    var receiving = ReceiveAsync(queue, Stream.Null, stop.Token);
    while (await queue.GetCountAsync() > 0)
    {
        await Task.Delay(10);
    }

    await stop.CancelAsync();
    await receiving;
}

// Each list has the lines that came in one read.
static IEnumerable<List<byte[]>> Lines(Stream input)
{
    var buffer = new byte[1 << 20];
    for (int held = 0, read; (read = input.Read(buffer.AsSpan(held))) > 0;)
    {
        var (rest, lines) = (buffer.AsMemory(0, held + read), new List<byte[]>());
        for (int end; (end = rest.Span.IndexOf((byte)'\n')) >= 0; rest = rest[(end + 1)..])
        {
            lines.Add(rest[..end].ToArray());
        }

        rest.CopyTo(buffer);
        held = rest.Length;
        yield return lines;
    }
}

static async Task SendAsync(MessageQueue queue, Stream lines, int inFlight)
{
    var unconfirmed = new Queue<Task>();
    foreach (var body in Lines(lines).SelectMany(read => read))
    {
        unconfirmed.Enqueue(queue.SendAsync(new Message { BodyBytes = body }));
        if (unconfirmed.Count == inFlight)
        {
            await unconfirmed.Dequeue();
        }
    }

    await Task.WhenAll(unconfirmed);
}

static void SendThroughOutbox(MessageQueue queue, Stream lines, int perTransaction)
{
#if SQLITE
    Tests.Sqlite.Load();
    var path = Path.Combine(Environment.GetEnvironmentVariable("WAYPOST_DATA")!, "..", "outbox.db");
    using var outbox = new Outbox(new(() => Tests.Sqlite.Connect(path)));
    using var connection = Tests.Sqlite.Connect(path);
    connection.Open();
    void Send(MessageQueue to, Stream input)
    {
        // This formatter leaves an array of bytes as it is.
        to.Formatter = new ActiveXMessageFormatter();
        foreach (var bodies in Lines(input).SelectMany(read => read.Chunk(perTransaction)))
        {
            using var transaction = connection.BeginTransaction();
            outbox.SendBatch(transaction, to, bodies);
            transaction.Commit();
        }

        outbox.Flush(Timeout.InfiniteTimeSpan);
    }

    using var warmUp = new MessageQueue("warm-up");
    Send(warmUp, new MemoryStream("\n"u8.ToArray()));
    warmUp.Purge();
    Console.WriteLine("ready");
    Send(queue, lines);
#else
    throw new PlatformNotSupportedException("the outbox is timed with Mono's provider of SQLite; install mono-devel");
#endif
}

static async Task ReceiveAsync(MessageQueue queue, Stream lines, CancellationToken stop)
{
    using var output = new BufferedStream(lines, 64 << 10);
    var committing = Task.CompletedTask;
    try
    {
        while (true)
        {
            var transaction = new MessageQueueTransaction();
            transaction.Begin();
            foreach (var message in await queue.ReceiveBatchAsync(8192, MessageQueue.InfiniteTimeout, transaction, stop))
            {
                output.Write(message.BodyBytes);
                output.WriteByte((byte)'\n');
            }

            output.Flush();
            await committing;
            committing = transaction.CommitAsync(CancellationToken.None);
        }
    }
    catch (OperationCanceledException)
    {
        await committing;
    }
}
