using System.Transactions;

namespace Tests;

public sealed class OutboxTests : DatabaseFixture
{
    public void Messages_leave_whole_and_in_order_and_only_if_their_transaction_commits()
    {
        using var queue = Orders();
        var outbox = NewOutbox();
        var large = new Message { BodyBytes = [.. Enumerable.Range(0, 100_000).Select(index => (byte)index)], Label = "żółć ' ", Headers = { ["Name"] = "值" } };
        InTransaction(false, transaction => outbox.Send(transaction, queue, -1));
        InTransaction(true, transaction =>
        {
            Enumerable.Range(0, 300).ToList().ForEach(number => outbox.Send(transaction, queue, number));
            outbox.SendBatch(transaction, queue, Enumerable.Range(300, 300).Cast<object>());
            outbox.Send(transaction, queue, large);
        });
        True(outbox.Flush(Patience));

        var all = queue.GetAllMessages();
        Equal(Enumerable.Range(0, 600), all.Take(600).Select(message => message.Body));
        Equal(300, all.Count(message => message.TransactionId == all[300].TransactionId));
        static object Seen(Message one) => new object[] { one.Id, one.BodyBytes, one.Label, one.Headers };
        Equal(Seen(large), Seen(all.Skip(600).Single()));
        Equal(new OutboxStatus(0, []), outbox.GetStatus());
    }

    public void Sends_and_calls_in_a_scope_commit_with_the_database_while_the_node_is_down()
    {
        var shop = Shop();
        using var queue = shop.Create("orders");
        shop.Kill();
        var outbox = Outbox.Default = NewOutbox();
        var ids = new List<string>();
        foreach (var number in new[] { 1, 2, 3 })
        {
            InScope(commits: number != 2, () =>
            {
                var message = new Message(number) { Label = $"order {number}" };
                Database.ScopeConnection.Numbers($"INSERT INTO orders VALUES ({number})");
                new ChannelFactory<ISink<int>>(new Endpoint("orders")).CreateChannel().Take(number);
                queue.Send(message, Automatic);
                ids.Add(message.Id);
            });
        }

        shop.Start();
        True(outbox.Flush(Patience));
        Equal(new[] { 1, 3 }, Execute("SELECT number FROM orders ORDER BY number"));
        Equal(new[] { "Take", "order 1", "Take", "order 3" }, queue.GetAllMessages().Select(message => message.Label));
        Equal(new[] { ids[0], ids[2] }, queue.GetAllMessages().Where(message => message.IsLastInTransaction).Select(message => message.Id));
    }

    public void The_sends_of_a_scope_commit_together_without_the_program_sharing_a_connection()
    {
        using var queue = Orders();
        var outbox = Outbox.Default = NewOutbox();
        InScope(false, () => Array.ForEach([1, 2], number => queue.Send(number, Automatic)));
        InScope(true, () => Array.ForEach([3, 4], number => queue.Send(number, Automatic)));
        True(outbox.Flush(Patience));
        Equal(new[] { 3, 4 }, Bodies(queue));
        Equal(1, queue.GetAllMessages().Select(message => message.TransactionId).Distinct().Count());
    }

    public void A_scope_that_has_ended_takes_no_send()
    {
        using var queue = Orders();
        var outbox = Outbox.Default = NewOutbox();
        InScope(false, () =>
        {
            queue.Send(1, Automatic);
            Transaction.Current!.Rollback();
            Fails(MessageQueueErrorCode.TransactionEnlist, () => queue.Send(2, Automatic));
        });
        Equal(0, outbox.GetStatus().Messages + queue.GetCount());
    }

    public void A_second_connection_to_sqlite_in_a_scope_is_refused_with_the_way_out()
    {
        using var queue = Orders();
        System.Data.Common.DbConnection Connect() => new Mono.Data.Sqlite.SqliteConnection($"Data Source={Folder}/busy.db;Default Timeout=1");
        Outbox.Default = new(new(Connect), relay: false);
        InScope(false, () =>
        {
            using var own = Connect();
            own.Open();
            Contains("ScopeConnection", Fails(MessageQueueErrorCode.TransactionEnlist, () => queue.Send(1, Automatic)));
        });
    }

    public void Rows_that_outlive_their_send_are_not_sent_again_after_the_node_has_forgotten_their_keys()
    {
        var shop = Shop();
        using var queue = shop.Create("orders");
        var writer = NewOutbox(relay: false);
        InTransaction(true, transaction => writer.SendBatch(transaction, queue, [1, 2]));
        Execute("CREATE TABLE saved AS SELECT * FROM waypost_outbox");
        shop.ForgetKeys();
        using (var first = NewOutbox())
        {
            True(first.Flush(Patience));
        }

        // The table is now as if the relay had died before it deleted the rows.
        Execute("INSERT INTO waypost_outbox SELECT * FROM saved");
        var probe = queue.Peek();
        probe.IdempotencyKey = probe.IdempotencyKey;
        Eventually(() =>
        {
            queue.Send(probe);
            return queue.GetCount() == 3;
        });
        InTransaction(true, transaction => writer.Send(transaction, queue, 3));
        True(NewOutbox().Flush(Patience));
        Equal(new[] { 1, 2, 1, 3 }, Bodies(queue));
    }

    public void A_relay_that_stalls_in_its_send_cannot_repeat_what_another_has_sent_since()
    {
        var shop = Shop();
        using var queue = shop.Create("orders");
        shop.ForgetKeys();
        var (stalled, resumed) = (new TaskCompletionSource<bool>(), new TaskCompletionSource<bool>());
        using var proxy = new NodeProxy(shop);
        proxy.Delay = piece => piece.Contains("\"outbox:") && stalled.TrySetResult(true) ? resumed.Task : Task.CompletedTask;
        var writer = NewOutbox(relay: false);
        InTransaction(true, transaction => writer.Send(transaction, queue, 1));
        var slow = NewOutbox(node: new(proxy.Url, shop.Run("token", "create", "relay", "--rights", "all")));
        True(stalled.Task.Wait(Patience));

        shop.Run("queue", "release", MarkerQueue());
        InTransaction(true, transaction => writer.Send(transaction, queue, 2));
        True(NewOutbox().Flush(Patience));
        resumed.SetResult(true);
        slow.Dispose();
        Equal(new[] { 1, 2 }, Bodies(queue));
    }

    public void Three_relays_send_each_message_once_and_in_order()
    {
        var shop = Shop();
        using var queue = shop.Create("orders");
        shop.ForgetKeys();
        Outbox[] outboxes = [NewOutbox(), NewOutbox(), NewOutbox()];
        for (var number = 0; number < 150; number++)
        {
            InTransaction(true, transaction => outboxes[number % 3].Send(transaction, queue, number % 2 == 0 ? number : new Message(number)));
        }

        True(outboxes[0].Flush(Patience));
        Equal(Enumerable.Range(0, 150), Bodies(queue));
        Eventually(() => MessageQueue.GetPrivateQueuesByMachine(".").Length == 2);
    }

    public void A_refused_message_says_why_and_holds_up_only_its_own_destination()
    {
        using var queue = Orders();
        using var missing = new MessageQueue("missing") { Formatter = queue.Formatter };
        var outbox = NewOutbox();
        foreach (var numbers in new[] { new[] { 1, 2, 3, 4 }, [5, 6] })
        {
            InTransaction(true, transaction => Array.ForEach(numbers, number => outbox.Send(transaction, number % 2 == 0 ? missing : queue, number)));
            True(outbox.Flush(Patience));
        }

        Equal(new[] { 1, 3, 5 }, Bodies(queue));
        Equal(3, outbox.GetStatus().Messages);
        Contains("there is no queue missing", outbox.GetStatus().Reasons.Single());
        Eventually(() => Log.Any(line => line.Contains("there is no queue missing")));
        MessageQueue.Create("missing");
        InTransaction(true, transaction => outbox.Send(transaction, missing, 8));
        Eventually(() => outbox.GetStatus().Messages == 0);
        Equal(new[] { 2, 4, 6, 8 }, Bodies(missing));
    }

    public void Deleting_a_damaged_transaction_frees_those_behind_it()
    {
        using var queue = Orders();
        var writer = NewOutbox(relay: false);
        InTransaction(true, transaction => writer.Send(transaction, queue, new string('x', 10_000)));
        Execute("DELETE FROM waypost_outbox WHERE part = 1");
        InTransaction(true, transaction => writer.Send(transaction, queue, "behind"));
        True(NewOutbox().Flush(Patience));
        Contains("incomplete", writer.GetStatus().Reasons.Single());
        Execute("DELETE FROM waypost_outbox WHERE held_by = transaction_id");
        Equal("behind", queue.Receive(Patience).Body);
    }

    public void A_relay_on_another_node_waits_until_the_outbox_is_moved()
    {
        var (shop, hq) = Pair();
        var (here, there) = (shop.Create("orders"), hq.Create("orders"));
        using (var first = NewOutbox())
        {
            InTransaction(true, transaction => first.Send(transaction, here, 1));
            True(first.Flush(Patience));
        }

        var second = NewOutbox(node: hq.Connection);
        InTransaction(true, transaction => second.Send(transaction, there, 2));
        Eventually(() => second.GetStatus().Reasons.Any(reason => reason.Contains("through the node shop")));
        Execute("DELETE FROM waypost_outbox_relay");
        Equal(2, there.Receive(Patience).Body);
    }

    public void A_marker_that_is_purged_or_deleted_is_replaced()
    {
        using var queue = Orders();
        var outbox = NewOutbox();
        foreach (var damage in new Action<string>[] { _ => { }, path => new MessageQueue(path).Purge(), MessageQueue.Delete })
        {
            damage(queue.GetCount() == 0 ? "" : MarkerQueue());
            InTransaction(true, transaction => outbox.Send(transaction, queue, 1));
            True(outbox.Flush(Patience));
        }

        Equal(3, queue.GetCount());
        Equal(2, Log.Count(line => line.Contains("is gone")));
    }

    public void A_relay_names_the_rights_that_its_token_lacks()
    {
        var shop = Shop();
        using var queue = shop.Create("orders");
        var writer = NewOutbox(relay: false);
        InTransaction(true, transaction => writer.Send(transaction, queue, 1));
        NewOutbox(node: new(shop.Url, shop.Run("token", "create", "till")));
        Eventually(() => Log.Any(line => line.Contains("it needs send, receive and manage")));
        True(NewOutbox().Flush(Patience));
        Equal(new[] { 1 }, Bodies(queue));
    }

    public void A_bad_table_name_or_another_node_is_refused()
    {
        using var queue = Orders();
        Throws<ArgumentException>(() => _ = new Outbox(Database, table: "x; DROP TABLE orders"));
        var elsewhere = NewOutbox(relay: false, NodeConnection.OfFolder(Folder));
        InTransaction(false, transaction => Fails(MessageQueueErrorCode.TransactionUsage, () => elsewhere.Send(transaction, queue, 1)));
    }

    private static string MarkerQueue() => MessageQueue.GetPrivateQueuesByMachine(".").Single(queue => queue.Path.Contains("outbox-")).Path.Split('\\').Last();
}
