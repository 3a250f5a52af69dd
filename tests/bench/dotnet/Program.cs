// The benchmark's .NET client, for the node in WAYPOST_DATA. It prints a line once it is ready.
//
//   send ADDRESS IN_FLIGHT   sends each line of standard input, of less than 1 MiB
//   receive QUEUE            prints each body as a line, until SIGTERM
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
Console.WriteLine("ready");
await (args[0] == "send"
    ? SendAsync(queue, Console.OpenStandardInput(), int.Parse(args[2], CultureInfo.InvariantCulture))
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

static IEnumerable<byte[]> Lines(Stream input)
{
    var buffer = new byte[1 << 20];
    for (int held = 0, read; (read = input.Read(buffer.AsSpan(held))) > 0;)
    {
        var rest = buffer.AsMemory(0, held + read);
        for (int end; (end = rest.Span.IndexOf((byte)'\n')) >= 0; rest = rest[(end + 1)..])
        {
            yield return rest[..end].ToArray();
        }

        rest.CopyTo(buffer);
        held = rest.Length;
    }
}

static async Task SendAsync(MessageQueue queue, Stream lines, int inFlight)
{
    var unconfirmed = new Queue<Task>();
    foreach (var body in Lines(lines))
    {
        unconfirmed.Enqueue(queue.SendAsync(new Message { BodyBytes = body }));
        if (unconfirmed.Count == inFlight)
        {
            await unconfirmed.Dequeue();
        }
    }

    await Task.WhenAll(unconfirmed);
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
