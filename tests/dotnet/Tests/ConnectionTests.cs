using System.Net;
using System.Net.Sockets;

namespace Tests;

public sealed class ConnectionTests : Fixture
{
    public void A_token_gives_only_its_rights_and_never_travels_in_the_clear()
    {
        var shop = Shop();
        shop.Create("orders");
        using var queue = new MessageQueue("orders", new NodeConnection(shop.Url, shop.Run("token", "create", "till", "--rights", "send")));
        queue.Send("allowed");
        Fails(MessageQueueErrorCode.AccessDenied, () => queue.Receive());
        Fails(MessageQueueErrorCode.AccessDenied, () => new MessageQueue("orders", new NodeConnection(shop.Url, "wrong")).Send("x"));
        Throws<ArgumentException>(() => _ = new NodeConnection(new Uri("http://192.0.2.1"), "secret"));
    }

    public void A_send_whose_answer_is_lost_is_stored_once()
    {
        var shop = Shop();
        using var queue = shop.Create("orders");
        var lost = 0;
        using var relay = Relay(shop, () => Interlocked.Increment(ref lost) <= 3);
        var message = new Message("once");
        new MessageQueue("orders", new NodeConnection(new($"http://{relay.LocalEndpoint}"), shop.Run("token", "create", "test"))).Send(message);
        Equal(4, lost);
        Equal(new[] { message.Id }, queue.GetAllMessages().Select(one => one.Id));
    }

    public void A_repeat_that_is_denied_access_has_an_unknown_outcome()
    {
        var shop = Shop();
        using var queue = shop.Create("orders");
        using var relay = Relay(shop, () =>
        {
            shop.Run("token", "revoke", "till");
            return true;
        });
        using var till = new MessageQueue("orders", new NodeConnection(new($"http://{relay.LocalEndpoint}"), shop.Run("token", "create", "till")));
        var said = Fails(MessageQueueErrorCode.ServiceNotAvailable, () => till.Send("stored"));
        Contains("revoked", said);
        Contains("not known", said);
        Equal(1, queue.GetCount());
    }

    public async Task Sends_are_stored_once_and_in_order_while_the_node_is_killed()
    {
        var shop = Shop();
        using var queue = shop.Create("orders");
        var sent = 0;
        using var stop = new CancellationTokenSource();
        var sending = Task.Run(async () =>
        {
            while (!stop.IsCancellationRequested)
            {
                await Task.WhenAll(Enumerable.Range(0, 10).Select(_ => queue.SendAsync(sent++)));
            }
        });
        for (var kills = 0; kills < 3; kills++)
        {
            var before = sent;
            Eventually(() => sending.IsCompleted || sent > before + 100);
            shop.Kill();
            shop.Start();
        }

        await stop.CancelAsync();
        await sending;
        Equal(Enumerable.Range(0, sent), queue.GetAllMessages().Select(message => message.Body));
    }

    public void A_node_that_stays_away_ends_the_wait_and_loses_the_transaction_nothing()
    {
        var shop = Shop();
        using var queue = shop.Create("orders");
        queue.Send("kept");
        using var transaction = new MessageQueueTransaction();
        transaction.Begin();
        queue.Receive(transaction);
        shop.Kill();
        shop.Connection.Patience = TimeSpan.FromMilliseconds(300);
        Contains("not known", Fails(MessageQueueErrorCode.ServiceNotAvailable, () => queue.Send("x")));
        shop.Connection.Patience = Patience;
        shop.Start();
        Fails(MessageQueueErrorCode.MessageAlreadyReceived, transaction.Commit);
        Equal("kept", queue.Receive(Patience).Body);
    }

    /// <summary>Passes requests on, and asks at each commit's answer whether to hang up instead.</summary>
    private static TcpListener Relay(Node shop, Func<bool> losesAnswer)
    {
        var relay = new TcpListener(IPAddress.Loopback, 0);
        relay.Start();
        async Task RelayAsync()
        {
            using var program = await relay.AcceptTcpClientAsync();
            _ = RelayAsync();
            using var node = new TcpClient(shop.Url.Host, shop.Url.Port);
            _ = program.GetStream().CopyToAsync(node.GetStream());
            var answer = new byte[4096];
            while (await node.GetStream().ReadAsync(answer) is > 0 and var count
                && !(answer.AsSpan(0, count).IndexOf("\"ids\""u8) >= 0 && losesAnswer()))
            {
                await program.GetStream().WriteAsync(answer.AsMemory(0, count));
            }
        }

        _ = RelayAsync();
        return relay;
    }
}
