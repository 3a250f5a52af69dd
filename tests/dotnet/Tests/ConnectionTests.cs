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
        using var proxy = new NodeProxy(shop) { LosesAnswer = () => Interlocked.Increment(ref lost) <= 3 };
        var message = new Message("once");
        new MessageQueue("orders", new NodeConnection(proxy.Url, shop.Run("token", "create", "test"))).Send(message);
        Equal(4, lost);
        Equal(new[] { message.Id }, queue.GetAllMessages().Select(one => one.Id));
    }

    public void A_repeat_that_is_denied_access_has_an_unknown_outcome()
    {
        var shop = Shop();
        using var queue = shop.Create("orders");
        using var proxy = new NodeProxy(shop);
        proxy.LosesAnswer = () =>
        {
            shop.Run("token", "revoke", "till");
            return true;
        };
        using var till = new MessageQueue("orders", new NodeConnection(proxy.Url, shop.Run("token", "create", "till")));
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

        stop.Cancel();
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
}
